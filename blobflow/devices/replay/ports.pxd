from ..blob cimport Blob
from ..context cimport Context
from ..device cimport Device
from ..storage cimport Storage


cdef class Replayer:
    cdef list inputs, outputs, owners, written, units
    cdef bint is_one_graph

    cpdef list run(self, list sources)
    cdef list _launch_graph(self, list sources)


cdef class _Launch:
    cdef object graph
    cdef list places
