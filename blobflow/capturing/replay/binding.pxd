from ...devices.blob cimport Blob
from .ports cimport Replayer
from ...tensors.base cimport TensorState, blob_of
from ..arguments cimport memory_of


cdef class Binding:
    cdef public list numbers
    cdef readonly object built, gradients
    cdef readonly list sources, changed
    cdef object live
    cdef set writes
    cdef Replayer replayer

    cpdef bint suits(self, list leaves) except -1
    cpdef run(self, list leaves, list targets, set found_empty, submit=*)


cdef tuple _start_of(leaf)
