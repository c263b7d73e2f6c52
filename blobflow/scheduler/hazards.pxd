from .queue cimport Queue
from .task cimport Resource, Task

cdef object READ
cdef int LAUNCHED
cpdef int link(Task task) except -1
cpdef int unlink(Task task) except -1
cdef int _depend(Task task, Task earlier) except -1
