from .storage cimport Storage


cdef class Blob:
    cdef readonly Storage storage
    cdef readonly object device
    cdef object __weakref__


cpdef Blob new_blob(device, Storage storage)
