cdef class Record:
    cdef public object task, name, origin, layer, queue, lane, role, state, error, traceback
    cdef public object accesses, inner, marks, stamps, span
    cdef public long long id, sleeps
    cdef public double submitted, ready, started, finished, cpu_time
