# Lanes run tasks one after another: a worker thread, or a stream. Which lane, and which waits.

cdef enum:
    # Lanes of closed devices would pile up in a clock. Forgetting is safe: it costs a wait at most.
    CLOCK_LIMIT = 256


cdef class Lane:
    """The lock of `bookkeeping` guards a stream's lane, and the place that a task has on it."""

    def __init__(self, str name):
        self.name = name
        # How far along each other lane this one is known to be behind. Tasks share the dict, so
        # it is replaced and never changed.
        self.clock = {}
        self.in_flight = deque()

    @property
    def launches(self):
        """A worker counts them without the GIL."""
        return core.load_relaxed(self._launches)

    cpdef object context_for(self, Task task):
        """The argument of the task's function."""
        raise NotImplementedError

    cpdef bint is_after(self, Task task) except -1:
        """Whether work put on this lane now would run after `task` without a further wait."""
        if _task(task).stage == core.COMPLETED or task.lane is self:
            return True
        return task.lane is not None and self.clock.get(task.lane, 0) >= task.position

    cpdef int learn(self, Task task) except -1:
        """Note a wait for `task`, and so for everything that it had waited for."""
        lock()
        try:
            clock = self.clock.copy()
            for lane, position in (task.clock or {}).items():
                if clock.get(lane, 0) < position:
                    clock[lane] = position
            clock[task.lane] = task.position
            if len(clock) > CLOCK_LIMIT:
                clock = {task.lane: task.position}
            old, self.clock = self.clock, clock
        finally:
            unlock()
        return 0

    cpdef int append(self, Task task) except -1:
        self._launches += 1
        self.last_id = _task(task).id
        task.lane, task.position, task.clock = self, self._launches, self.clock
        self.in_flight.append(task)
        return 0


cpdef Lane choose(list lanes, list causes):
    """A chain keeps its lane. A fork takes an idle lane, or else the least recently used."""
    cdef Lane lane, best = None
    cdef Task earlier
    for earlier in causes:
        lane = earlier.lane
        is_at_the_end = lane is not None and lane.last_id == _task(earlier).id and lane in lanes
        if is_at_the_end and (best is None or lane.last_id > best.last_id):
            best = lane
    if best is not None:
        return best
    best = lanes[0]
    for lane in lanes:
        if not lane.in_flight:
            return lane
        if lane.last_id < best.last_id:
            best = lane
    return best
