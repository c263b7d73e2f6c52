from ...devices.blob cimport Blob
from ...devices.context cimport Context
from ...devices.device cimport Device
from ...devices.storage cimport Region
from .base cimport TensorState, blob_of, region_of


cdef class _Call:
    cdef object kernel
    cdef list regions
    cdef Py_ssize_t inputs
    cdef tuple settings
