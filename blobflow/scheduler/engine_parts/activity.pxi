@cython.final
cdef class Activity:
    """Calls `on_busy` before a task runs that may call BLAS, and `on_idle` once none is left.

    In between it calls `on_busy` again: with `follows_libraries` once a shared library has been
    loaded, and with `per_thread` on each further thread before that does any work.
    """

    def __cinit__(self, on_busy, on_idle, bint follows_libraries=False):
        self.record = new core.Activity()
        self.on_busy, self.on_idle, self.switching = on_busy, on_idle, threading.Lock()
        if follows_libraries:
            _activity(self).is_outdated = _has_new_libraries

    def __dealloc__(self):
        cdef core.Activity* record = _activity(self)
        del record

    @property
    def per_thread(self):
        return <bint>_activity(self).is_per_thread

    @per_thread.setter
    def per_thread(self, bint per_thread):
        _activity(self).is_per_thread = per_thread

    cpdef int enter(self) except -1:
        """Count a thread that is no worker as busy. It must `leave`, even if this raises."""
        return 0 if _activity(self).enter() else _switch_on(self)

    cpdef int leave(self, bint more_to_come) except -1:
        _activity(self).leave()
        return 0 if more_to_come else _rest(self)

    def during(self, function, *arguments):
        try:
            self.enter()
            function(*arguments)
        finally:
            self.leave(False)

    cpdef int anticipate(self) except -1:
        """Switch it on for a task that is about to be submitted, whose worker then needs no GIL."""
        if not _activity(self).is_per_thread and not _activity(self).serves_this_thread():
            try:
                self.enter()
            finally:
                self.leave(True)
        return 0

    def catch_up(self):
        """If it is on, see that it covers this thread and all loaded libraries."""
        if _activity(self).is_on:
            self.during(int)


cdef inline core.Activity* _activity(Activity activity) noexcept:
    return <core.Activity*>activity.record


cdef cpp_bool _has_new_libraries() noexcept nogil:
    return has_new_libraries()


cdef int _switch_on(Activity activity) except -1:
    """While this thread counts as running, so that nobody switches it off."""
    cdef core.Activity* record = _activity(activity)
    with activity.switching:
        if not record.serves_this_thread():
            record.begin_switching(record.is_outdated != NULL and record.is_outdated())
            try:
                activity.on_busy()
            finally:
                record.end_switching()
    return 0


cdef int _rest(Activity activity) except -1:
    if _activity(activity).is_on:
        with activity.switching:
            if _activity(activity).rest():
                activity.on_idle()
    return 0
