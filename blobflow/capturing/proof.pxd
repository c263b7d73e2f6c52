from ..devices.blob cimport Blob
from ..devices.device cimport Device
from .arguments cimport Arguments, memory_of
from .replay.binding cimport Binding


cdef class State:
    cdef object guards
    cdef list places, arrays

    cpdef object change(self)


cdef class Proof:
    cdef list requirements, subjects, effects, read_leaves, read_stamps, pinned
    cdef set found_empty
    cdef public list states, makers, cleared, given, new_blobs, targets, with_history
    cdef public Py_ssize_t result, hits
    cdef public object history, summary
    cdef public Binding binding
    cdef object __weakref__

    cpdef object obstacle(self, Arguments arguments)
    cpdef object replay(self, Arguments arguments, submit=*)
    cpdef object start(self, Arguments arguments)
    cpdef object finish(self, list blobs, Arguments arguments, start, set found_empty)


cdef object _place(leaf)
