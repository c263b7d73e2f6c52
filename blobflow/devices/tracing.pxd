from ..scheduler.bookkeeping cimport lock, unlock
from ..scheduler.task_note cimport TaskNote
from ..scheduler.engine cimport Task
from .storage cimport Storage


cdef class BlobNote:
    cdef readonly object serial, name, geometry, queue, nbytes
    cdef public double seen_with_memory, freed
    cdef readonly bint is_pinned, is_replica
    cdef public bint evicted


cdef class OpenTrace:
    cdef readonly list notes
    cdef readonly Py_ssize_t room, dropped
    cdef readonly object span

    cdef bint admits(self, Py_ssize_t count) noexcept


cpdef int begin(Task task) except -1
cpdef object effort_of(fn)
cpdef tuple notes_of(dict accesses, double now)
