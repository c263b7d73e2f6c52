from .interpreter cimport running_outside

cdef str _PACKAGE
cpdef tuple user_origin()
