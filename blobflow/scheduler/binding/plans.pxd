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

    /* Another thread may replace what these find, so they give new references. */
    static inline PyObject* or_else(PyObject* found, PyObject* absent) {
        return found ? found : Py_NewRef(absent);
    }
    #define in_cell(cell, absent) or_else(PyCell_Get(cell), absent)
    #if PY_VERSION_HEX >= 0x030D0000
    static inline PyObject* in_dict(PyObject* dict, PyObject* name, PyObject* absent) {
        PyObject* found;
        return PyDict_GetItemRef(dict, name, &found) < 0 ? NULL : or_else(found, absent);
    }
    #define in_class(kind, name, absent) or_else(_PyType_LookupRef(kind, name), absent)
    #else
    #define in_dict(dict, name, absent) or_else(Py_XNewRef(PyDict_GetItem(dict, name)), absent)
    #define in_class(kind, name, absent) or_else(Py_XNewRef(_PyType_Lookup(kind, name)), absent)
    #endif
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
    object in_cell(cell, absent)
    object in_dict(namespace, name, absent)
    int PyCell_Set(cell, PyObject* value) except -1
    object in_class(type kind, name, absent)

cdef enum:
    SPARES = 32  # of one plan; a thread keeps to one of them

cdef object ABSENT


@cython.final
cdef class Plan:
    cdef object code, code_of_copies, usage
    cdef tuple globals, cells, parameters
    cdef frozenset replaceable, only_called, handed_on
    cdef bint is_own, is_installed, assigns, needs_module
    cdef dict methods, rewritten
    cdef list spares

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
