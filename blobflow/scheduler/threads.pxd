cdef class ThreadState:
    cdef public object task
    cdef public object recorder, interceptor
    cdef readonly list put_off
    cdef public object layer, layer_paths, origin
    cdef int shields
    cdef bint interrupted
    cdef double insisted_at

    cdef int shield(self) except -1
    cdef int unshield(self) except -1

cdef object _local, _SIGINT, _default_handler, _getsignal
cpdef ThreadState this_thread()
