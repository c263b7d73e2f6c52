cimport cython


@cython.locals(index=Py_ssize_t)
cpdef list resolved(tuple arguments, list pointers)
