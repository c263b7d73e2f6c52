cimport cython

from ..scheduler.bookkeeping cimport next_serial
from ..devices.storage cimport Storage
from ..scheduler.threads cimport ThreadState, this_thread, user_origin
from .base cimport TensorState, check_fits, blob_of, is_mirror, node_of, offer_grad
from ..ir.layout cimport Layout


cdef class Edge:
    cdef public object source, device
    cdef readonly Layout layout


cdef class Node:
    cdef readonly object name, layer
    cdef readonly list inputs, needs, saved, versions
    cdef readonly tuple origin
    cdef readonly long long rank
    cdef long long bindings
    cdef public object backward, on_backward, hooks

    cdef list still_saved(self)
    cdef list saved_versions(self)
    cdef int free(self) except -1
    cdef int check(self) except -1


cdef long long _bindings_of(list saved) except -1
cpdef object source_of(TensorState x)
cpdef bint any_wanted(inputs) except -1
cdef Edge _edge_to(TensorState x)
cdef Node _new_node(name, list inputs, backward, list saved)
cdef int _enter_layer(ThreadState thread, layer) except -1
cpdef set checked_graph(Node root)
@cython.locals(grad=TensorState)
cdef dict _walk(root, seed, bint retain_graph, list followers, dict only, dict inner)
@cython.locals(leaf=TensorState, grad=TensorState)
cdef int _deliver(dict leaves, set taken) except -1
