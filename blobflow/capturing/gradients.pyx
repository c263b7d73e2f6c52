# cython: boundscheck=False, wraparound=False
"""The `.grad`s that a step finds and leaves. A recording reuses their memory unless it is held."""

cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from ..tensors.base cimport TensorState, grad_of, offer_grad, set_grad, stamp_of

from array import array

from ..tensors.gradients import give
from ..tensors.mirrors import is_mirrored

cdef extern from "Python.h":
    """
    static PyObject* target_of(PyObject* reference) {
    #if PY_VERSION_HEX >= 0x030D0000
        PyObject* target;
        int status = PyWeakref_GetRef(reference, &target);
        return status ? target : Py_NewRef(Py_None);
    #else
        return Py_XNewRef(PyWeakref_GetObject(reference));
    #endif
    }
    """
    Py_ssize_t Py_REFCNT(PyObject* item)
    object target_of(reference)  # of a weak reference, or None


cdef inline bint _is_held(PyObject* grad, Py_ssize_t owners) noexcept:
    """Whether anything but its `owners` can reach the Tensor or its memory, or has changed it."""
    return (
        Py_REFCNT(grad) > owners
        or Py_REFCNT(<PyObject*>(<TensorState>grad)._own_blob) > 1
        or (<TensorState>grad)._own_blob.storage.shared
        or (
            (<TensorState>grad)._own_blob.storage.before_write is not None
            and is_mirrored((<TensorState>grad)._own_blob.storage)
        )
        or (<TensorState>grad)._trainable
        or (<TensorState>grad)._own_node is not None
    )


def is_held_elsewhere(TensorState leaf not None):
    """Of a gradient that only its leaf owns."""
    with cython.critical_section(leaf):
        if leaf._grad is None:
            return False
        return _is_held(<PyObject*>leaf._grad, 1)


cpdef int leave(reference, grad, set found_empty) except -1:
    """Make `grad` the `.grad` of a leaf. `found_empty` is as in `Proof`."""
    cdef TensorState leaf = <TensorState>target_of(reference)
    if leaf is None or grad_of(leaf) is grad:
        return 0
    if id(reference) not in found_empty:
        set_grad(leaf, grad)
    elif not offer_grad(leaf, grad):
        give(leaf, grad)
    return 0


cdef class OwnGradients:
    """Tensors in a recording's memory, which each replay makes the gradients of their leaves."""

    cdef readonly list leaves  # weak references
    cdef list grads
    cdef long long[::1] stamps

    def __init__(self, list leaves, list grads):
        self.leaves, self.grads = leaves, grads
        self.stamps = array("q", [stamp_of(grad) for grad in grads] or [0])

    def held(self):
        """The leaves whose gradient from the last replay somebody still holds."""
        cdef Py_ssize_t index, owners
        cdef TensorState leaf
        cdef PyObject* grad
        cdef list found = []
        for index in range(len(self.grads)):
            leaf = <TensorState>target_of(self.leaves[index])
            grad = PyList_GET_ITEM(self.grads, index)
            if leaf is not None:
                owners = 1 + (grad_of(leaf) is <object>grad)
                if _is_held(grad, owners) or (<TensorState>grad)._stamp != self.stamps[index]:
                    found.append(leaf)
        return found

    def deliver(self, set found_empty):
        cdef Py_ssize_t index
        for index in range(len(self.grads)):
            leave(self.leaves[index], self.grads[index], found_empty)


def first_other_gradient(list leaves, list stamps):
    """The position of a leaf whose gradient is not the one with that stamp, or -1."""
    cdef Py_ssize_t index
    cdef TensorState leaf
    for index in range(len(leaves)):
        leaf = <TensorState>target_of(leaves[index])
        if leaf is None or stamp_of(grad_of(leaf)) != <long long>stamps[index]:
            return index
    return -1


def clear(list leaves):
    cdef TensorState leaf
    for reference in leaves:
        leaf = <TensorState>target_of(reference)
        if leaf is not None:
            set_grad(leaf, None)
