from .storage cimport Storage


cdef class Lease:
    cdef readonly Storage storage
    cdef readonly object device


cdef class Blob:
    cdef readonly Lease lease
    cdef readonly Storage storage
    cdef readonly object device
    cdef object __weakref__


cpdef Blob new_blob(device, Storage storage)
