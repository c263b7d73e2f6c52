from ..devices.blob cimport Blob
from ..devices.storage cimport Region, new_region
from ..scheduler.bookkeeping cimport lock, next_serial, unlock
from ..scheduler.threads cimport this_thread
from ..ir.layout cimport Layout


cdef class TensorState:
    cdef readonly tuple shape
    cdef readonly object dtype, device
    cdef readonly Layout _layout
    cdef public bint _trainable
    cdef public object _view, _grad, _bfloat16
    cdef long long _stamp
    cdef public long long _binding
    cdef Blob _own_blob
    cdef Region _own_region
    cdef object _own_node
    cdef object __weakref__


cpdef TensorState blank(type kind, device, Layout layout)
cpdef bint is_mirror(Blob blob) noexcept
cpdef Blob blob_of(TensorState x)
cpdef Region region_of(TensorState x)
cpdef object node_of(TensorState x)
cpdef object grad_of(TensorState x)
cpdef void set_grad(TensorState x, grad) noexcept
cpdef bint offer_grad(TensorState x, grad) except -1
cdef object _use_grad(TensorState x, bint writing)
cpdef check_fits(TensorState leaf, TensorState grad, str what)

cpdef long long stamp_of(TensorState x) noexcept
