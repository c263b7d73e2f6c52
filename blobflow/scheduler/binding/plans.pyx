"""What binding needs to know of each code object, in the form that is quickest to use."""

cimport cython

from ..bookkeeping cimport lock, unlock

from .usage import is_installed, is_own, usage_of

cdef extern from "Python.h":
    """
    #ifdef Py_GIL_DISABLED
    /* Only the collector frees a function that is not nested, and with it the values of a copy. */
    #define flags_of_copies(flags) (((flags) | CO_NESTED) & ~CO_METHOD)
    #else
    #define flags_of_copies(flags) (flags)
    #endif
    """
    int flags_of_copies(int flags)

cdef enum:
    MOST_CACHED = 4096
    SLOTS = 251

ABSENT = object()  # the value of a variable that is not defined
cdef dict _plans = {}  # by the id of the code, which the plan keeps alive
cdef list _recent = [None] * SLOTS  # in front of the dict, by a few bits of that id


@cython.final
cdef class Plan:
    def __init__(self, code):
        self.code, self.is_own, self.is_installed = code, is_own(code), is_installed(code)
        self.cells, self.parameters = code.co_freevars, code.co_varnames[:code.co_argcount]
        self.methods, self.rewritten = {}, {}

    cdef int analyse(self) except -1:
        """Not before it is needed: most functions of packages are never looked into."""
        usage, code = usage_of(self.code), self.code
        cdef int flags = flags_of_copies(code.co_flags)
        code = code if flags == code.co_flags else code.replace(co_flags=flags)
        lock()
        try:
            if self.usage is None:  # or another thread was quicker
                self.code_of_copies, self.spares = code, [None] * SPARES
                self.globals, self.handed_on = usage.globals, usage.handed_on
                self.replaceable = usage.called - usage.handed_on
                self.only_called = self.replaceable - usage.inspected
                self.assigns = bool(usage.assigned_cells or usage.assigned_globals)
                self.needs_module = usage.needs_module
                self.usage = usage
        finally:
            unlock()
        return 0

    cdef tuple methods_of(self, type kind):
        """The program's own methods that this code may call on an object of that class."""
        found = self.methods.get(kind)
        if found is None:
            if len(self.methods) >= MOST_CACHED:
                self.methods.clear()
            found = self.methods[kind] = _methods(kind, {"__call__", *self.usage.attributes})
        return found


cdef Plan plan_of(function):
    cdef size_t slot = <size_t>code_of(function) // 16 % SLOTS
    cdef Plan plan = <Plan>_recent[slot]
    code = <object>code_of(function)
    if plan is None or plan.code is not code:
        plan = _plans.get(<Py_ssize_t><PyObject*>code)
        if plan is None:
            if len(_plans) >= MOST_CACHED:
                _plans.clear()
            plan = _plans[<Py_ssize_t><PyObject*>code] = Plan(code)
        _recent[slot] = plan
    return plan


cdef bint is_followed(function, Plan plan, module) except -1:
    """Whether to look into a function that code of `module` uses. None: it is a task's own.

    One of a package counts only within its module, or as a decorator around the program's own.
    """
    if module is None or plan.is_own:
        return not plan.is_own
    if not plan.is_installed or globals_of(function) == <PyObject*>module:
        return True
    for cell in <tuple>closure_of(function) if closure_of(function) else ():
        value = in_cell(cell, ABSENT)
        if PyFunction_Check(value) and not plan_of(value).is_installed:
            return True
    return False


cdef dict new_globals(function):
    """For a copy of the function: what imports, warnings and logging look for in a frame."""
    module = <object>globals_of(function)
    return {
        "__name__": module.get("__name__"),
        "__package__": module.get("__package__"),
        "__spec__": module.get("__spec__"),
        "__builtins__": <object>builtins_of(function),
        "__warningregistry__": module.setdefault("__warningregistry__", {}),
    }


cdef tuple _methods(type kind, set names):
    cdef Plan plan
    found, pending = [], list(names)
    while pending:
        method = in_class(kind, pending.pop(), ABSENT)
        if type(method) is staticmethod or type(method) is classmethod:
            method = method.__func__
        elif type(method) is property:
            method = method.fget
        if PyFunction_Check(method) and not plan_of(method).is_installed:
            plan = plan_of(method)
            if plan.usage is None:
                plan.analyse()
            found.append(method)
            pending += plan.usage.attributes - names
            names |= plan.usage.attributes
    return tuple(found)
