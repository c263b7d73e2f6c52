cdef class Layout:
    cdef readonly tuple shape, strides, order, physical_shape, geometry
    cdef readonly object dtype, size, nbytes, offset
    cdef readonly bint contiguous, dense
    cdef Layout _nhwc, _nchw, _compact

    cpdef Layout as_nhwc(self)
    cpdef Layout as_nchw(self)
    cpdef Layout compact(self)
