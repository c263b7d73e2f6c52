cimport cython
from cpython.object cimport PyObject

from .box_tree cimport BoxTree
from .boxes cimport Box
from .race_hook cimport RaceHook
from .task_note cimport TaskNote

# A `record` is room for one of core/records.hpp, so that other modules need no C++.

cdef enum:
    FEW_RESOURCES = 4

ctypedef long long (*NativeRun)(void* argument) noexcept nogil
ctypedef void (*NativeChunk)(void* argument, long long index) noexcept nogil


cdef class Resource:
    cdef long long record[14]
    cdef public object name
    cdef object _failure
    cdef BoxTree marks
    cdef readonly list aliases
    cdef bint has_aliases
    cdef object __weakref__

    cpdef void set_weight(self, long long weight) noexcept
    cpdef bint is_idle(self) noexcept
    cpdef list pending_tasks(self)


@cython.final
cdef class Queue:
    cdef void* record
    cdef void* dispatcher
    cdef readonly str name
    cdef readonly object domain, log
    cdef public object poll
    cdef object _fatal
    cdef public bint closed, interrupted
    cdef readonly bint inherited
    cdef list room_waiters
    cdef readonly long long failed, skipped, cancelled
    cdef object __weakref__

    cpdef int check_usable(self) except -1
    cpdef bint has_room(self, long long tasks=*) except -1
    cpdef bint has_ready(self) noexcept
    cpdef void add_demand(self, long long change) noexcept
    cpdef void poke(self) noexcept


cdef class Body:
    cdef NativeRun run
    cdef bint is_brief, is_foreign
    cdef unsigned long long rng_key[2]

    cdef object error(self, long long outcome)


cdef class NativeFunction:
    cpdef Body body_for(self, Task task)


@cython.final
cdef class Returned:
    cdef long long word
    cdef object convert


@cython.final
cdef class Task:
    cdef long long record[21]
    cdef readonly object name
    cdef readonly Queue queue
    cdef public tuple origin
    cdef public object parts, fn, rng_key, role, layer, placement
    cdef public list after
    cdef public TaskNote note
    cdef readonly RaceHook race_hook
    cdef public bint replayable, has_room, keeps_values
    cdef readonly bint recorded
    cdef object graph
    cdef Body body

    cdef dict _accesses, linked
    cdef list _owners
    cdef PyObject* few_resources[FEW_RESOURCES]
    cdef PyObject* few_owners[FEW_RESOURCES]
    cdef char few_modes[FEW_RESOURCES]
    cdef int few

    cdef bint running
    cdef readonly object failure, conditions
    cdef object value
    cdef list waiters

    cdef readonly Lane lane
    cdef long long position
    cdef object event
    cdef dict clock
    cdef object __weakref__

    cpdef object mode_of(self, Resource resource)


cdef class Lane:
    cdef readonly str name
    cdef long long _launches
    cdef long long last_id
    cdef dict clock
    cdef object in_flight

    cpdef object context_for(self, Task task)
    cpdef bint is_after(self, Task task) except -1
    cpdef int learn(self, Task task) except -1
    cpdef int append(self, Task task) except -1


@cython.final
cdef class Activity:
    cdef void* record
    cdef object on_busy, on_idle, switching

    cpdef int enter(self) except -1
    cpdef int leave(self, bint more_to_come) except -1
    cpdef int anticipate(self) except -1


cpdef Task new_task(fn, Queue queue, name, int priority)
cpdef Task bare_task(fn, Queue queue, name, int priority)
cpdef int declare(Task task, Resource resource, Box box, mode, owner) except -1

cpdef bint submit(Task task) except -1
cpdef int enqueue(Task task) except -1
cpdef int make_ready(Task task) except -1
cpdef int perform(Task task, context) except -1
cpdef int fail(Task task, failure) except -1
cpdef int launched(Task task) except -1
cpdef int complete(Task task, Queue serving) except -1
cpdef int complete_in_time(Task task, Queue serving) except -1
cpdef object earlier_of(failure, other)
cpdef list causes_of(Task task)
cpdef Lane choose(list lanes, list causes)

cdef bint run_now(
    Queue queue, PyObject** resources, int reads, int count, NativeRun run, void* argument
) noexcept
cdef void run_chunks(NativeChunk function, void* argument, long long count) noexcept nogil
