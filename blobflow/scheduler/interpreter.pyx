"""What the core asks of CPython for every task, through its C API. Python is several times slower."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    """
    #define SUSPENDS (CO_COROUTINE | CO_GENERATOR | CO_ASYNC_GENERATOR)
    #define flags_of(function) (((PyCodeObject*)PyFunction_GET_CODE(function))->co_flags)
    #define name_of(function) (((PyFunctionObject*)(function))->func_name)
    #define file_of(code) (((PyCodeObject*)(code))->co_filename)
    #define current_frame() ((PyObject*)PyEval_GetFrame())
    #define code_of(frame) ((PyObject*)PyFrame_GetCode((PyFrameObject*)(frame)))
    #define offset_of(frame) PyFrame_GetLasti((PyFrameObject*)(frame))
    #define current_thread() PyThreadState_GetID(PyThreadState_Get())

    static PyObject* caller_of(PyObject* frame) {
        PyObject* outer = (PyObject*)PyFrame_GetBack((PyFrameObject*)frame);
        return outer || PyErr_Occurred() ? outer : Py_NewRef(Py_None);
    }
    """
    int SUSPENDS
    int flags_of(function)
    PyObject* name_of(function)
    PyObject* file_of(code)
    PyObject* current_frame()
    object code_of(frame)
    int offset_of(frame)
    object caller_of(frame)
    unsigned long long current_thread()

    bint PyFunction_Check(candidate)
    Py_ssize_t PyUnicode_Tailmatch(
        PyObject* text, part, Py_ssize_t start, Py_ssize_t end, int direction
    ) except -1
    Py_ssize_t PY_SSIZE_T_MAX
    bint PyObject_GC_IsTracked(container)
    void PyObject_GC_Track(void* container)
    void PyObject_GC_UnTrack(void* container)

cdef enum:
    AT_THE_START = -1

# A loop submits from the same place again and again, and its tasks share this.
cdef tuple _last_place = (None, 0)
cdef int _last_offset = 0


cpdef tuple running_outside(str folder, str exempt):
    """The code and offset of the innermost running instruction that is in no file of `folder`.

    The files of its subfolder `exempt` count as outside.
    """
    global _last_place, _last_offset
    cdef int offset
    if current_frame() == NULL:  # a thread or an exit handler that was given a compiled function
        return _NOWHERE
    frame = <object>current_frame()
    code = code_of(frame)
    while _is_in(code, folder) and not _is_in(code, exempt):
        outer = caller_of(frame)
        if outer is None:
            break
        frame, code = outer, code_of(outer)
    offset = offset_of(frame)
    if offset == _last_offset and code is _last_place[0]:
        return _last_place
    place = (code, offset)
    stale = _last_place  # freeing its code could run Python between the next two assignments
    _last_place = place
    _last_offset = offset
    del stale
    return place


cdef inline Py_ssize_t _is_in(code, str folder) except -1:
    return PyUnicode_Tailmatch(file_of(code), folder, 0, PY_SSIZE_T_MAX, AT_THE_START)


cdef tuple _NOWHERE = (compile("", "<no Python code>", "exec"), 0)


cpdef object plain_function_name(fn):
    """The name of a Python function that is no coroutine or generator, and else None."""
    return <object>name_of(fn) if PyFunction_Check(fn) and not flags_of(fn) & SUSPENDS else None


cpdef unsigned long long thread_serial() noexcept:
    """Unlike an ident, it is never given to a later thread."""
    return current_thread()


cpdef void hide(container) noexcept:
    """Keep the garbage collector from going over it. A cycle through it would never be freed."""
    if PyObject_GC_IsTracked(container):
        PyObject_GC_UnTrack(<void*>container)


cpdef void reveal(container) noexcept:
    """Undo `hide`."""
    if not PyObject_GC_IsTracked(container):
        PyObject_GC_Track(<void*>container)
