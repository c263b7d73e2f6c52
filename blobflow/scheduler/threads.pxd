cimport cython


@cython.final
cdef class ThreadState:
    cdef public object task
    cdef public object recorder, sink
    cdef public object layer, layer_paths
    cdef size_t serial
    cdef object activity
    cdef tuple origin
    cdef int origin_offset
    cdef int shields
    cdef bint interrupted
    cdef double insisted_at

    cpdef int shield(self) except -1
    cpdef int unshield(self) except -1


cpdef ThreadState this_thread()
cpdef tuple user_origin()
