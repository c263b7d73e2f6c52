cimport cython

from .queue cimport Queue
from .task cimport Resource, Task

cdef int READ, LAUNCHED, COMPLETED

@cython.locals(mode=int)
cpdef int link(Task task) except -1
@cython.locals(mode=int)
cpdef int unlink(Task task) except -1
cdef int _follow_aliases(Task task, Resource resource, bint writes) except -1
cdef dict _linked(Task task)
cdef int _depend(Task task, Task earlier) except -1
