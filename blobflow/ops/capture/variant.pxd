from .take cimport Take, blob_of


cdef class Variant:
    cdef object key, tags, first_serial
    cdef list guards, outside, versions
    cdef dict changed, pinned
    cdef bint hopeless
    cdef public Take take
    cdef public object summary

    cpdef bint applies(self, key, list leaves) except -1
    cpdef list copied(self, list leaves)
