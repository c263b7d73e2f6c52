from .bed cimport Bed
from .chunks cimport enlist, lend_a_hand
from .engine cimport complete, perform
from .lanes cimport Lane
from .queue cimport Queue
from .task cimport Task


cdef class Activity:
    cdef object on_busy, on_idle, lock
    cdef Py_ssize_t running
    cdef bint busy, settled

    cdef int enter(self) except -1
    cdef int leave(self, bint more_to_come) except -1
    cdef int relax(self) except -1
    cdef int _settle(self) except -1
