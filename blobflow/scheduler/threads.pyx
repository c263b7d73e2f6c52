"""What each thread is in the middle of, and how Ctrl-C is kept out of it."""

cimport cython
from cpython.object cimport PyObject

import os
import signal
from contextvars import Context
from importlib import import_module
from threading import Thread, get_ident, local, main_thread
from time import monotonic

from .errors import UsageError

cdef extern from "Python.h":
    """
    #define file_of(code) (((PyCodeObject*)(code))->co_filename)
    #define current_frame() ((PyObject*)PyEval_GetFrame())
    #define code_of(frame) ((PyObject*)PyFrame_GetCode((PyFrameObject*)(frame)))
    #define offset_of(frame) PyFrame_GetLasti((PyFrameObject*)(frame))
    /* Unlike an ident, it is never given to a later thread. */
    #define thread_serial() PyThreadState_GetID(PyThreadState_Get())

    static PyObject* caller_of(PyObject* frame) {
        PyObject* outer = (PyObject*)PyFrame_GetBack((PyFrameObject*)frame);
        return outer || PyErr_Occurred() ? outer : Py_NewRef(Py_None);
    }

    typedef struct { PyObject* state; unsigned long long serial; } Known;
    static __thread Known known;
    """
    ctypedef struct Known:  # borrowed from `_local`, which is several times slower to ask
        PyObject* state
        unsigned long long serial
    Known known

    PyObject* file_of(code)
    PyObject* current_frame()
    object code_of(frame)
    int offset_of(frame)
    object caller_of(frame)
    unsigned long long thread_serial()

    Py_ssize_t PyUnicode_Tailmatch(
        PyObject* text, part, Py_ssize_t start, Py_ssize_t end, int direction
    ) except -1
    Py_ssize_t PY_SSIZE_T_MAX

cdef enum:
    AT_THE_START = -1

# A launch that has held a second Ctrl-C back for this long is stuck. A third ends it at any price.
STUCK_SECONDS = 2.0

cdef str _PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Under `blobflow train` these are the program. Beyond them is only the script that starts it.
cdef str _COMMANDS = _PACKAGE + "cli" + os.sep
cdef tuple _NOWHERE = (compile("", "<no Python code>", "exec"), 0)

cdef object _local = local()
cdef object _SIGINT = int(signal.SIGINT)
cdef object _default_handler = signal.default_int_handler
cdef object _getsignal = import_module("_signal").getsignal  # without the slow enum of `signal`
_setsignal = import_module("_signal").signal
_main_thread = [main_thread().ident]
os.register_at_fork(after_in_child=lambda: _main_thread.insert(0, get_ident()))


@cython.final
cdef class ThreadState:
    def __init__(self):
        self.serial = thread_serial()
        self.task = None  # the task whose function is running here
        self.recorder = None  # while a step is captured
        self.sink = None  # the first of those that may amend its tasks, or hold them back
        self.layer = ""  # the path of the running module, if anybody wants to know
        self.layer_paths = None
        self.activity = None  # a worker's
        self.origin = _NOWHERE  # a loop submits from one place, and its tasks share this
        self.insisted_at = 0.0  # when a second Ctrl-C was held back too

    def __dealloc__(self):
        if known.state == <PyObject*>self:
            known.state = NULL

    cpdef int shield(self) except -1:
        """Hold back Ctrl-C until the matching `unshield`, unless the program handles it itself.

        A stream device runs task functions on the submitting thread, where Ctrl-C would leave a
        Blob half written. The handler is checked each time, since notebooks reset it per cell.
        """
        self.shields += 1
        if _getsignal(_SIGINT) is _default_handler:
            try:
                _handle_interrupts()
            except KeyboardInterrupt:  # it came just before the handler was in place
                self.interrupted = True
        return 0

    cpdef int unshield(self) except -1:
        self.shields -= 1
        if self.interrupted and self.shields == 0:
            self.interrupted, self.insisted_at = False, 0.0
            raise KeyboardInterrupt
        return 0


cpdef ThreadState this_thread():
    if known.state != NULL and known.serial == thread_serial():
        return <ThreadState>known.state
    try:
        state = _local.state
    except AttributeError:
        state = _local.state = ThreadState()
    known.state, known.serial = <PyObject*>state, thread_serial()
    return state


cpdef tuple user_origin():
    """The code and offset of the innermost running instruction that is not the library's own."""
    cdef ThreadState thread = this_thread()
    cdef PyObject* innermost = current_frame()
    cdef int offset
    if innermost == NULL:  # a thread or an exit handler that was given a compiled function
        return _NOWHERE
    frame = <object>innermost
    code, last_code = code_of(frame), thread.origin[0]
    while _is_in(code, _PACKAGE) and not _is_in(code, _COMMANDS):
        outer = caller_of(frame)
        if outer is None:
            break
        frame, code = outer, code_of(outer)
    offset = offset_of(frame)
    if offset != thread.origin_offset or code is not thread.origin[0]:
        # `last_code` keeps the old one, whose end could run Python between these two.
        thread.origin, thread.origin_offset = (code, offset), offset
    return thread.origin


cdef inline Py_ssize_t _is_in(code, str folder) except -1:
    return PyUnicode_Tailmatch(file_of(code), folder, 0, PY_SSIZE_T_MAX, AT_THE_START)


def new_thread(name, target, *arguments, daemon=True):
    """One of the library's own. It takes over no context variable, as from 3.14 on a thread may."""
    return Thread(None, Context().run, f"blobflow {name}", (target, *arguments), daemon=daemon)


def refuse_inside_task(action):
    task = this_thread().task
    if task is not None:
        raise UsageError(
            f"task {task.name!r} tried to {action}, which could deadlock. "
            "Declare what it needs in reads and writes, and do this outside the task."
        )


cdef int _handle_interrupts() except -1:
    """It calls no Python, which a captured step would take for the user's."""
    if get_ident() == _main_thread[0]:
        _setsignal(_SIGINT, _on_interrupt)
    return 0


def _on_interrupt(number, frame):
    cdef ThreadState state = this_thread()
    if state.shields and not state.interrupted:
        state.interrupted = True
    elif state.shields == 0 or _in_function(state, frame) or _is_stuck(state):
        state.interrupted, state.insisted_at = False, 0.0
        raise KeyboardInterrupt
    elif not state.insisted_at:
        state.insisted_at = monotonic()


cdef bint _in_function(ThreadState state, frame) except -1:
    """Whether an exception would fail just a task. In a driver call it would fail the device."""
    while frame is not None and frame.f_code.co_qualname != "Failure.raised":
        frame = frame.f_back
    return frame is None and state.task is not None and state.shields == 1


cdef bint _is_stuck(ThreadState state) except -1:
    return state.insisted_at > 0 and monotonic() - state.insisted_at >= STUCK_SECONDS
