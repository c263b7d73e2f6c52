# cython: boundscheck=False, wraparound=False, binding=False
"""Binds a function that shares no variable, with one allocation.

To copy a function for each task would cost half as much as the rest of the task. So `exec` only
saves the values. When the task runs they are put into a spare copy, which its code's plan keeps
for that thread.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF

from ..ownership cimport disown
from ..threads cimport this_thread
from .checks cimport key_of, pending_assignments
from .copies cimport bind_by_copies
from .plans cimport *

from functools import partial
from types import CellType, FunctionType, ModuleType

ctypedef object (*Vectorcall)(object, PyObject**, size_t, PyObject*)

cdef extern from "Python.h":
    """
    #define use_vectorcall(instance, field) \\
        (Py_TYPE(instance)->tp_vectorcall_offset = (char*)(field) - (char*)(instance), \\
         Py_TYPE(instance)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL)
    """
    void use_vectorcall(instance, Vectorcall* field)
    object PyObject_Vectorcall(function, PyObject** arguments, size_t count, PyObject* names)
    object PyVectorcall_Call(function, arguments, keywords)
    Py_ssize_t Py_REFCNT(PyObject* item)
    PyObject* PyTuple_GET_ITEM(items, Py_ssize_t index)

cdef enum:
    MOST_VALUES = 16  # of one function
    MOST_HELPERS = 16  # of one task, which also ends a recursion

cdef object _partial = partial, _module = ModuleType
cdef object _NOT_QUICK = object()


cpdef object bind(fn, bint recorded):
    """What to call in the place of `fn`. `recorded` says whether a captured step submits it."""
    cdef int helpers = MOST_HELPERS
    if not may_have_code(fn):
        return fn
    bound = _NOT_QUICK
    if not recorded:
        if PyFunction_Check(fn):
            bound = _bound(fn, None, &helpers)
        elif type(fn) is _partial:
            bound = _bound_partial(fn, &helpers)
    return bind_by_copies(fn, recorded) if bound is _NOT_QUICK else bound


cdef object _bound_partial(fn, int* helpers):
    function = fn.func
    if not PyFunction_Check(function):
        return _NOT_QUICK
    cdef Plan plan = plan_of(function)
    if plan.is_own:
        return fn
    bound = _bound(function, None, helpers)
    cdef tuple arguments = fn.args
    if bound is _NOT_QUICK or fn.keywords or not _are_plain(arguments, plan):
        return _NOT_QUICK
    if bound is function:
        return fn
    (<BoundFunction>bound).arguments = arguments
    return bound


cdef object _bound(function, caller, int* helpers):
    """`caller` is the module of the function that calls it, or None for the task's own."""
    cdef Py_ssize_t index
    cdef Plan plan = plan_of(function)
    if not is_followed(function, plan, caller):
        return function
    if plan.usage is None:
        plan.analyse()
    cdef Py_ssize_t cells = len(plan.cells), count = cells + len(plan.globals)
    if plan.assigns or plan.needs_module or count > MOST_VALUES or keyword_defaults_of(function):
        return _NOT_QUICK
    if defaults_of(function) and not _are_plain(<tuple>defaults_of(function), plan):
        return _NOT_QUICK
    if count == 0:
        return function
    cdef BoundFunction bound = BoundFunction.__new__(BoundFunction)
    bound.function, bound.plan, bound.call = function, plan, _call
    disown(bound)
    module = <object>globals_of(function)
    for index in range(count):
        if index < cells:
            holder, name = (<tuple>closure_of(function))[index], plan.cells[index]
            value = in_cell(holder, ABSENT)
        else:
            holder, name = module, plan.globals[index - cells]
            value = in_dict(module, name, ABSENT)
        if pending_assignments and key_of(holder, name) in pending_assignments:
            return _NOT_QUICK
        if may_have_code(value):
            value = _bound_value(value, name, plan, module, helpers)
            if value is _NOT_QUICK:
                return value
        Py_XINCREF(<PyObject*>value)
        bound.values[index], bound.count = <PyObject*>value, index + 1
    return bound


cdef object _bound_value(value, name, Plan plan, module, int* helpers):
    if not PyFunction_Check(value):
        return value if _is_plain(value, plan) else _NOT_QUICK
    if not is_followed(value, plan_of(value), module):
        return value
    helpers[0] -= 1
    if helpers[0] < 0 or name not in plan.only_called:
        return _NOT_QUICK
    return _bound(value, module, helpers)


cdef bint _is_plain(value, Plan plan) except -1:
    """Whether no code of the program's own can be run through it."""
    if not may_have_code(value):
        return True
    if PyFunction_Check(value) or PyMethod_Check(value) or type(value) is _partial:
        return False
    return not plan.methods_of(type(value))


cdef bint _are_plain(tuple values, Plan plan) except -1:
    for value in values:
        if not _is_plain(value, plan):
            return False
    return True


@cython.final
@cython.no_gc  # only a pending task holds it, which is never garbage
@cython.freelist(1024)
cdef class BoundFunction:
    cdef Vectorcall call
    cdef object function
    cdef Plan plan
    cdef tuple arguments  # of a partial
    cdef Py_ssize_t count
    cdef PyObject* values[MOST_VALUES]  # of its cells, and then of its globals

    def parts(self):
        values = [<object>self.values[index] for index in range(self.count)]
        return [self.function, *(self.arguments or ()), *values]

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.count):
            Py_XDECREF(self.values[index])

    def __call__(self, /, *arguments, **keywords):
        """Only so that it is callable: calls go to `_call`."""
        return PyVectorcall_Call(self, arguments, keywords)

    cdef _Spare take_spare(self):
        cdef _Spare spare = <_Spare>_swap_spare(self.plan, None)
        registry = in_dict(<object>globals_of(self.function), "__warningregistry__", None)
        if spare is None or spare.registry is not registry:  # the latter: another module's
            spare = _Spare(self.function, self.plan)
        spare.fill(self)
        return spare

    cdef int put_back(self, _Spare spare) except -1:
        if spare.is_unshared():
            spare.empty(self)
            _swap_spare(self.plan, spare)
        return 0


cdef inline object _swap_spare(Plan plan, spare):
    cdef size_t slot = this_thread().serial % SPARES
    with cython.critical_section(plan):
        spare, plan.spares[slot] = plan.spares[slot], spare
    return spare


cdef object _call(callable, PyObject** arguments, size_t count, PyObject* names):
    cdef BoundFunction bound = <BoundFunction>callable
    cdef _Spare spare = bound.take_spare()
    if bound.arguments is None:
        result = PyObject_Vectorcall(spare.function, arguments, count, names)
    else:  # a task's own function, whose only argument is the context
        result = spare.function(*bound.arguments, <object>arguments[0])
    bound.put_back(spare)
    return result


# Cython has no way to declare this protocol, which saves a tuple for each call.
cdef BoundFunction _sample = BoundFunction.__new__(BoundFunction)
use_vectorcall(_sample, &_sample.call)


@cython.final
cdef class _Spare:
    """A copy of a function. Between calls it holds modules, and no other value."""

    cdef object function, registry
    cdef tuple cells
    cdef dict namespace
    cdef PyObject* modules[MOST_VALUES]  # those that `namespace` still holds

    def __init__(self, function, Plan plan):
        self.namespace = new_globals(function)
        self.registry = self.namespace["__warningregistry__"]
        self.cells = tuple([CellType() for _ in plan.cells])
        self.function = FunctionType(plan.code_of_copies, self.namespace, None, None, self.cells)

    cdef int fill(self, BoundFunction bound) except -1:
        cdef Py_ssize_t index, cells = len(self.cells)
        cdef PyObject* value
        for index in range(bound.count):
            value = NULL if bound.values[index] == <PyObject*>ABSENT else bound.values[index]
            if index < cells:
                PyCell_Set(self.cells[index], value)
            elif bound.values[index] != self.modules[index]:
                self.modules[index] = value if value and type(<object>value) is _module else NULL
                if value:
                    self.namespace[bound.plan.globals[index - cells]] = <object>value
                else:
                    self.namespace.pop(bound.plan.globals[index - cells], None)
        if defaults_of(bound.function):
            PyFunction_SetDefaults(self.function, <object>defaults_of(bound.function))
        return 0

    cdef bint is_unshared(self) except -1:
        """False if something outlives the call and has its variables: a closure, say."""
        cdef Py_ssize_t index
        for index in range(len(self.cells)):
            if Py_REFCNT(PyTuple_GET_ITEM(self.cells, index)) > 1:
                return False
        return Py_REFCNT(<PyObject*>self.function) == 1 and Py_REFCNT(<PyObject*>self.namespace) == 2

    cdef int empty(self, BoundFunction bound) except -1:
        cdef Py_ssize_t index, cells = len(self.cells)
        for index in range(bound.count):
            if index < cells:
                PyCell_Set(self.cells[index], NULL)
            elif bound.values[index] != <PyObject*>ABSENT and not self.modules[index]:
                self.namespace[bound.plan.globals[index - cells]] = None
        if defaults_of(self.function):
            PyFunction_SetDefaults(self.function, None)
        return 0
