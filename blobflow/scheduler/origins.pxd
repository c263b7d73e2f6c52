cdef str _PACKAGE
cdef object _getframe
cpdef tuple user_origin()
