cpdef object bind(fn, bint recorded)
