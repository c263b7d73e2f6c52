"""A running task's work in numbered chunks, which the idle workers of its queue help with.

The task's own thread takes chunks too, and waits only for those that a helper has begun. So it
never depends on help, and anywhere but on a worker the chunks simply run in turn. For the same
bits on any number of workers, what a chunk computes must follow from its number alone.
"""

from threading import local

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)

from .threads cimport ThreadState, this_thread

cdef extern from *:
    """
    #define add_and_fetch(counter, change) __atomic_add_fetch(counter, change, __ATOMIC_ACQ_REL)
    #define fetch(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
    """
    Py_ssize_t add_and_fetch(Py_ssize_t* counter, Py_ssize_t change) noexcept nogil
    Py_ssize_t fetch(Py_ssize_t* counter) noexcept nogil

cdef enum:
    # Looks at the last chunks before the task's thread sleeps: about as long as waking it takes.
    PATIENCE = 200_000
    # Each thread that joins wakes this many more, so that no single one pays for waking them all.
    FAN_OUT = 2

cdef object _worker = local()
cdef list _offers = []  # oldest first


@cython.final
cdef class _Offer:
    cdef Queue queue
    cdef object task
    cdef object function  # None: the chunks are native, and run without the GIL
    cdef NativeChunk native
    cdef void* argument
    cdef Py_ssize_t count, claimed, unfinished
    cdef Py_ssize_t seats  # how many more workers are worth waking
    cdef PyThread_type_lock finished  # held until the last chunk ends
    cdef object error
    cdef Py_ssize_t failed_at

    def __dealloc__(self):
        if self.finished != NULL:
            PyThread_free_lock(self.finished)

    cdef int run(self, Queue queue, Py_ssize_t count) except -1:
        cdef Py_ssize_t looks = 0
        self.finished = PyThread_allocate_lock()
        if self.finished == NULL:
            raise MemoryError("there is no memory for a lock")
        PyThread_acquire_lock(self.finished, WAIT_LOCK)
        self.queue, self.task = queue, this_thread().task
        self.count = self.unfinished = self.failed_at = count
        self.seats = count - 1
        _offers.append(self)
        self.recruit()
        if self.function is not None:
            self.take_chunks()
        with nogil:
            if self.native != NULL:
                self.take_native_chunks()
            while looks < PATIENCE and fetch(&self.unfinished):
                looks += 1
            PyThread_acquire_lock(self.finished, WAIT_LOCK)
        _offers.remove(self)
        # A late helper may hold the offer for a while, and must not hold the task's memory.
        error, self.error = self.error, None
        self.function = self.task = None
        if error is not None:
            raise error
        return 0

    cdef int recruit(self) except -1:
        for _ in range(FAN_OUT):
            if self.seats and self.queue.sleepers:
                self.seats -= 1
                self.queue.wake_one()
        return 0

    cdef int take_chunks(self) except -1:
        """The failure that counts is the one that a run in turn would meet."""
        cdef Py_ssize_t index
        while (index := self.claim()) < self.count:
            try:
                if index < self.failed_at:
                    self.function(index)
            except BaseException as error:
                if index < self.failed_at:
                    self.failed_at, self.error = index, error
            self.finish()
        return 0

    cdef void take_native_chunks(self) noexcept nogil:
        cdef Py_ssize_t index = self.claim()
        while index < self.count:
            self.native(self.argument, index)
            self.finish()
            index = self.claim()

    cdef Py_ssize_t claim(self) noexcept nogil:
        return add_and_fetch(&self.claimed, 1) - 1

    cdef void finish(self) noexcept nogil:
        if add_and_fetch(&self.unfinished, -1) == 0:
            PyThread_release_lock(self.finished)


def split(function, Py_ssize_t count):
    """Call `function(index)` for each index below `count`, perhaps on several threads at once."""
    cdef _Offer offer
    cdef Queue queue = _queue_to_ask(count)
    if queue is None:
        for index in range(count):
            function(index)
    else:
        offer = _Offer.__new__(_Offer)
        offer.function = function
        offer.run(queue, count)


cdef int split_native(NativeChunk function, void* argument, Py_ssize_t count) except -1:
    """`split` for a C function. No thread takes the GIL between its chunks."""
    cdef _Offer offer
    cdef Py_ssize_t index
    cdef Queue queue = _queue_to_ask(count)
    if queue is None:
        with nogil:
            for index in range(count):
                function(argument, index)
        return 0
    offer = _Offer.__new__(_Offer)
    offer.native, offer.argument = function, argument
    return offer.run(queue, count)


cpdef int enlist(Queue queue) except -1:
    """Make this thread one whose chunks the workers of `queue` help with."""
    _worker.queue = queue
    return 0


cpdef bint lend_a_hand(Queue queue) except -1:
    """Help a task of `queue`. Atomic if there is none, so that the worker may then sleep."""
    cdef _Offer offer
    cdef ThreadState thread
    for offer in _offers:
        if offer.queue is queue and fetch(&offer.claimed) < offer.count:
            break
    else:
        return False
    offer.recruit()
    if offer.native != NULL:
        with nogil:
            offer.take_native_chunks()
    else:
        thread = this_thread()
        thread.task = offer.task  # a chunk may no more wait or submit than its task
        offer.take_chunks()
        thread.task = None
    return True


cdef Queue _queue_to_ask(Py_ssize_t count):
    return getattr(_worker, "queue", None) if count > 1 else None
