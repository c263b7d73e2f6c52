from ...devices.blob cimport Blob
from ...devices.replay.ports cimport Replayer


cdef class Take:
    cdef readonly list stand_ins, inputs, outputs, outside, stored, changed_inputs, effects
    cdef readonly object result, recorder, recording
    cdef readonly set reads, writes
    cdef Replayer replayer

    cpdef bint suits(self, list leaves) except -1
    cpdef object replay(self, list leaves)
    cdef object _finish(self, list leaves, list copies)


cpdef Blob blob_of(leaf)
cdef list _sources(list leaves)
