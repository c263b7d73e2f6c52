cdef object bind_by_copies(fn, bint recorded)
