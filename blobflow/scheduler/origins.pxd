from .interpreter cimport running_outside

cdef str _PACKAGE, _COMMANDS
cpdef tuple user_origin()
