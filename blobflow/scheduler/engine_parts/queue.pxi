cdef enum:
    TIDY_PERIOD = 32  # finished tasks that a submitter lets go of at a time


@cython.final
cdef class Queue:
    """One device's pending tasks. Those of queues with the same `domain` can wait by events."""

    def __cinit__(self, str name, long long max_pending, long long max_bytes, domain=None):
        cdef core.Queue* record = new core.Queue()
        record.max_pending, record.max_bytes = max_pending, max_bytes
        record.domain = NULL if domain is None else <void*>domain
        self.record, self.dispatcher = record, new core.Server()
        self.name, self.domain, self.log, self.room_waiters = name, domain, FailureLog(), []
        self.poll = None  # lets a waiter look for completions itself
        self.interrupted = False  # Ctrl-C ended a wait, and nothing was submitted since
        pending.queues.add(self)

    def __dealloc__(self):
        cdef core.Server* dispatcher = <core.Server*>self.dispatcher
        if self.record != NULL:
            locked.let_go(<core.Queue*>self.record)
        del dispatcher

    @property
    def max_pending(self):
        return _queue(self).max_pending

    @property
    def max_bytes(self):
        return _queue(self).max_bytes

    @property
    def pending(self):
        return <long long>_queue(self).pending

    @property
    def pending_bytes(self):
        return <long long>_queue(self).pending_bytes

    @property
    def submitted(self):
        return <long long>_queue(self).submitted

    @property
    def demand(self):
        """How many threads, coroutines and tasks wait for a completion here."""
        return <long long>_queue(self).demand

    @property
    def retired(self):
        return <bint>_queue(self).is_retired

    @property
    def fatal(self):
        """The failure that has ended the device. The first one stays."""
        return self._fatal

    @fatal.setter
    def fatal(self, failure):
        lock()
        if self._fatal is None:
            self._fatal = failure
            _queue(self).has_failed = True
        unlock()

    cpdef int check_usable(self) except -1:
        if self.inherited:
            raise UsageError(
                f"device {self.name} was inherited through fork, and its threads were not. "
                "Make a new device in the child."
            )
        if self.closed:
            raise UsageError(f"device {self.name} is closed")
        if self._fatal is not None:
            raise self._fatal.error()
        return 0

    cpdef bint has_room(self, long long tasks=1) except -1:
        if graph.finished_count >= TIDY_PERIOD:
            tidy()
        return _queue(self).has_room(tasks)

    cpdef bint has_ready(self) noexcept:
        return _queue(self).ready != 0

    def is_over(self):
        """Whether it is retired, and nothing is pending."""
        return _queue(self).is_over()

    cpdef void add_demand(self, long long change) noexcept:
        locked.add_demand(_queue(self)[0], change)

    cpdef void poke(self) noexcept:
        """End the dispatcher's `park`, or else its next one."""
        locked.poke(_queue(self)[0])

    def park(self, double timeout):
        """Sleep until a task is ready, or the queue is poked or over. -1 is no timeout."""
        cdef core.Queue* record = _queue(self)
        with nogil:
            locked.park(record[0], (<core.Server*>self.dispatcher)[0], timeout)

    def pop(self):
        """The first ready task, or None."""
        cdef core.Task* record = locked.pop(_queue(self)[0])
        return None if record == NULL else <Task>record.owner

    def watch(self, wake):
        """Call `wake` when there is plenty of room."""
        lock()
        try:
            self.room_waiters.append(wake)
            locked.watch_room(_queue(self)[0], 1)
        finally:
            unlock()

    def unwatch(self, wake):
        lock()
        try:
            if wake in self.room_waiters:
                self.room_waiters.remove(wake)
                locked.watch_room(_queue(self)[0], -1)
        finally:
            unlock()

    def newest_up_to(self, long long last_id):
        cdef core.Owners found
        locked.newest_up_to(_queue(self)[0], last_id, found)
        tasks = _taken(found)
        tidy()
        return tasks[0] if tasks else None

    def pending_tasks(self):
        """In the order of submission."""
        cdef core.Owners found
        locked.pending_on(_queue(self)[0], found)
        return _taken(found)

    def drop_queued(self):
        for task in self.pending_tasks():
            task.cancel()

    def retire(self):
        """Have its threads leave once nothing is pending."""
        locked.retire(_queue(self)[0])

    def inherit(self):
        """In a forked child."""
        self.inherited = True
        locked.forget_servers(_queue(self)[0])


cdef int _announce_room(Queue queue) except -1:
    cdef list waiters = []
    lock()
    waiters, queue.room_waiters = queue.room_waiters, waiters
    locked.watch_room(_queue(queue)[0], -len(waiters))
    unlock()
    for wake in waiters:
        wake()
    return 0
