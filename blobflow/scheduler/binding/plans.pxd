cimport cython
from cpython.object cimport PyObject, Py_TYPE, Py_TPFLAGS_HEAPTYPE

cdef extern from "Python.h":
    """
    #define FUNCTION_FIELD(function, name) (((PyFunctionObject*)(function))->name)
    #define function_code(function) FUNCTION_FIELD(function, func_code)
    #define function_globals(function) FUNCTION_FIELD(function, func_globals)
    #define function_builtins(function) FUNCTION_FIELD(function, func_builtins)
    #define function_closure(function) FUNCTION_FIELD(function, func_closure)
    #define function_defaults(function) FUNCTION_FIELD(function, func_defaults)
    #define function_kwdefaults(function) FUNCTION_FIELD(function, func_kwdefaults)
    """
    PyObject* code_of "function_code"(function)
    PyObject* globals_of "function_globals"(function)
    PyObject* builtins_of "function_builtins"(function)
    PyObject* closure_of "function_closure"(function)
    PyObject* defaults_of "function_defaults"(function)
    PyObject* keyword_defaults_of "function_kwdefaults"(function)

    bint PyFunction_Check(candidate)
    int PyFunction_SetClosure(function, closure) except -1
    int PyFunction_SetDefaults(function, defaults) except -1
    int PyFunction_SetKwDefaults(function, defaults) except -1
    bint PyMethod_Check(candidate)
    object PyCell_New(PyObject* value)
    PyObject* PyCell_GET(cell)
    int PyCell_Set(cell, PyObject* value) except -1
    PyObject* _PyType_Lookup(type kind, name)

cdef object ABSENT


@cython.final
cdef class Plan:
    cdef object code, usage
    cdef tuple globals, cells, parameters
    cdef frozenset replaceable, only_called, handed_on
    cdef bint is_own, is_installed, assigns, needs_module
    cdef dict methods, rewritten
    cdef object spare

    cdef int analyse(self) except -1
    cdef tuple methods_of(self, type kind)


cdef Plan plan_of(function)
cdef bint is_followed(function, Plan plan, module) except -1
cdef dict new_globals(function)


cdef inline bint may_have_code(value) noexcept:
    """A partial's class is on the heap too."""
    return (
        PyFunction_Check(value)
        or Py_TYPE(value).tp_flags & Py_TPFLAGS_HEAPTYPE
        or PyMethod_Check(value)
    )


cdef inline object or_absent(PyObject* value):
    return ABSENT if value == NULL else <object>value
