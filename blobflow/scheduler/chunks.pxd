from .queue cimport Queue

ctypedef void (*NativeChunk)(void* argument, Py_ssize_t index) noexcept nogil

cdef int split_native(NativeChunk function, void* argument, Py_ssize_t count) except -1
cpdef int enlist(Queue queue) except -1
cpdef bint lend_a_hand(Queue queue) except -1
