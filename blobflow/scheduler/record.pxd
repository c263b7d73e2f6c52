cdef class Record:
    cdef public object task, name, origin, layer, queue, lane, role, state, error
    cdef public object accesses, inner, marks, stamps, span
    cdef public long long id
    cdef public double submitted, ready, started, finished
