from .task cimport Task

cdef int COMPLETED

cdef class Lane:
    cdef readonly str name
    cdef readonly long long launches
    cdef long long last_id
    cdef dict clock
    cdef object in_flight

    cpdef bint is_after(self, Task task) except -1
    cdef int learn(self, Task task) except -1
    cdef int append(self, Task task) except -1


cpdef Lane choose(list lanes, Task task)
