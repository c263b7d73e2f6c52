from ...scheduler.bookkeeping cimport lock, unlock
from ...scheduler.engine cimport Queue, Task, causes_of, choose, complete, fail, launched
from ...scheduler.engine cimport make_ready, perform, submit
from ...scheduler.threads cimport ThreadState, this_thread
from ..context cimport DeviceLane
from ..memory cimport Block, Pool
from ..storage cimport Storage
from .claims cimport Claims
from .collector cimport Collector, event_of

cdef list observers
cdef int READ, OVERWRITE, COLLECTION_PERIOD


cdef class Launcher(Collector):
    cdef readonly Pool pool
    cdef readonly Claims claims
    cdef readonly list compute
    cdef dict by_role
    cdef readonly object lock
    cdef bint parked
    cdef public object foresee
    cdef readonly long long event_waits

    cdef int submit(self, Task task) except -1
    cdef int launch_and_unlock(self, Task task) except -1
    cdef int _mark_end(self, Task task, DeviceLane lane, bint is_launched) except -1
    cdef int _launch(self, Task task) except -1
    cdef int _enqueue(self, Task task) except -1
    cdef int _follow(self, DeviceLane lane, Task task) except -1
    cdef Task _bind_memory(self, Task task, DeviceLane lane, list occupants)
    cdef Task _allocate_for(self, Task task, Storage storage, DeviceLane lane)
    cdef bint _is_too_large(self, Task task) except -1
    cdef int _postpone(self, Task task, Task earlier, list occupants) except -1
    cdef Task _last_holder(self, Task task)
    cdef bint _holds_memory(self, Task task) except -1
    cpdef Block allocate(self, long long nbytes, DeviceLane lane)


cdef class _Body:
    cdef Task task
    cdef DeviceLane lane
    cdef object driver
    cdef list occupants
    cdef bint is_inline, is_foreseen, is_late
