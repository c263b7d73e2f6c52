from ...scheduler.task cimport Task
from ...scheduler.threads cimport ThreadState, this_thread
from ..blob cimport Blob
from ..context cimport Context
from ..device cimport Device
from ..storage cimport Storage


cdef class Replayer:
    cdef list inputs, outputs, owners, written, units, edges
    cdef bint is_one_graph

    cpdef list run(self, list sources)
    cdef int _submit_with_edges(self) except -1
    cdef list _launch_graph(self, list sources)


cdef class _Launch:
    cdef object graph
    cdef list places
