"""A C function as a task's: from ctypes, or Numba's `cfunc`. A worker calls it without Python."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_AsUnsignedLongLongMask
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.string cimport memcpy

from ..scheduler.engine cimport Activity, Body, NativeFunction, Returned
from .context cimport Context
from .memory cimport address_of
from .storage cimport Region, new_region

import ctypes
from functools import lru_cache

from . import c_signatures, storage
from .blas_threads import blas_threads
from .c_signatures import check_array, number_from, parameter_for, parameter_of, reader_of

cdef extern from "c_call.h" nogil:
    enum:
        CAN_CALL_C, MOST_INTEGERS, MOST_FLOATS

    ctypedef struct CFrame:
        void* function
        long long integers[MOST_INTEGERS]
        double floats[MOST_FLOATS]
        bint returns_float

    long long call_c(const CFrame* frame)

cdef long NEEDS_GIL = ctypes._FUNCFLAG_PYTHONAPI
cdef object HOST = storage.HOST
cdef object _CFunction = ctypes._CFuncPtr, _c_void_p = ctypes.c_void_p, _py_object = ctypes.py_object


cpdef bint is_c_function(fn) except -1:
    """One that takes Python objects or needs the GIL is a function like any other."""
    if not _is_from_ctypes(fn):
        return type(fn).__name__ == "CFunc" and c_signatures.from_numba(fn) is not None
    return not <long>fn._flags_ & NEEDS_GIL and _py_object not in (fn.argtypes or ())


cdef inline bint _is_from_ctypes(fn) noexcept:
    """`isinstance` would go through its metaclass, which costs as much as the rest of the checks."""
    return PyObject_TypeCheck(fn, <PyTypeObject*>_CFunction)


@cython.final
cdef class _Slot:
    """A `Parameter`, in the form that is quick to ask."""

    cdef object parameter
    cdef bint is_float, is_single, is_pointer
    cdef long long lowest, highest

    def __init__(self, parameter):
        self.parameter, code = parameter, parameter.code
        self.is_float, self.is_single, self.is_pointer = code in "fd", code == "f", code == "P"
        self.lowest, self.highest = parameter.lowest, min(parameter.highest, 2**63 - 1)

    cdef long long integer(self, value, Py_ssize_t position) except? -1:
        cdef int overflow = 0
        cdef long long number
        if type(value) is _c_void_p and self.is_pointer:
            value = value.value or 0
        if type(value) is int:
            number = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow and self.lowest <= number <= self.highest:
                return number
        value = number_from(value, self.parameter, position)
        return <long long>PyLong_AsUnsignedLongLongMask(value)


cdef _Slot _ANY_INTEGER = _Slot(parameter_for(0, 0))
cdef object _slots_of = lru_cache(1024)(lambda *kinds: [_Slot(parameter_of(x)) for x in kinds])
cdef object _slot_of = lru_cache(1024)(_Slot)


cpdef object bind_c_function(Task task, list values, list arrays):
    """`arrays` has a position among the `values`, a region and whether to write it, for each."""
    cdef CCall call = CCall.__new__(CCall)
    cdef int integers = 0, floats = 0, arrays_seen = 0
    cdef Py_ssize_t position
    cdef _Slot slot
    function = task.fn if _is_from_ctypes(task.fn) else task.fn.ctypes
    kinds, result = function.argtypes, function.restype
    call.function, call.values, call.arrays = task.fn, tuple(values), ()
    call.frame.function = _address_in(function)
    _check_callable(task, function, call.frame.function, kinds, len(values))
    if result is not None:
        call.reader = reader_of(result)
        call.frame.returns_float = (<_Slot>_slots_of(result)[0]).is_float
    cdef list slots = None if kinds is None else _slots_of(*kinds)
    for position, value in enumerate(values):
        if slots is not None:
            slot = slots[position]
        else:
            slot = _ANY_INTEGER if type(value) is int else _slot_of(parameter_for(value, position))
        if floats == MOST_FLOATS if slot.is_float else integers == MOST_INTEGERS:
            raise TypeError(
                f"a task's C function takes at most {MOST_INTEGERS} pointers and integers, and "
                f"{MOST_FLOATS} floats. Pass the rest in an array."
            )
        if arrays_seen < len(arrays) and arrays[arrays_seen][0] == position:
            _, region, is_written = arrays[arrays_seen]
            check_array(region.geometry[1], slot.parameter, position)
            call.arrays += ((integers, region, is_written),)
            arrays_seen, integers = arrays_seen + 1, integers + 1
        elif slot.is_float:
            number = value if type(value) is float else number_from(value, slot.parameter, position)
            _put_float(&call.frame.floats[floats], number, slot.is_single)
            floats += 1
        else:
            call.frame.integers[integers] = slot.integer(value, position)
            integers += 1
    return call


cdef int _check_callable(Task task, function, void* address, kinds, Py_ssize_t given) except -1:
    if not CAN_CALL_C:
        raise TypeError("a task's function can be a C function only on Linux, on x86-64 or arm64")
    if task.queue.domain is not None and task.queue.name.startswith("cuda"):
        raise TypeError(f"{task.name} is a C function, which runs on the host and not on a GPU")
    if function.errcheck is not None or task.rng_key is not None:
        needs = "its errcheck" if task.rng_key is None else "rng=True"
        raise TypeError(f"{needs} needs Python. Call {task.name} from a Python function.")
    if kinds is not None and len(kinds) != given:
        takes = f"takes {len(kinds)} arguments and no ctx"
        raise TypeError(f"{task.name} {takes}, but args has {given}")
    if address == NULL:
        raise ValueError(f"{task.name} is a null pointer")
    return 0


cdef void* _address_in(function) except? NULL:
    """The memory of a ctypes function is the pointer to it."""
    cdef Py_buffer view
    PyObject_GetBuffer(function, &view, PyBUF_SIMPLE)
    cdef void* address = (<void**>view.buf)[0]
    PyBuffer_Release(&view)
    return address


cdef void _put_float(double* slot, double value, bint is_single) noexcept:
    cdef float single = <float>value
    slot[0] = value
    if is_single:
        memcpy(slot, &single, sizeof(single))


@cython.final
@cython.no_gc  # or collections would go over thousands of pending ones
cdef class CCall(NativeFunction):
    """A C function with its arguments. Those that are arrays get their addresses later."""

    cdef CFrame frame
    cdef object function, reader
    cdef tuple values  # which keep alive what the frame points to
    cdef tuple arrays  # a slot among the integers, a region and whether to write it

    def parts(self):
        return [self.function, *self.values, *[region for _, region, _ in self.arrays]]

    def renamed(self, storages):
        """The same call on other Blobs of the same shapes."""
        cdef CCall twin = CCall.__new__(CCall)
        cdef Region region
        twin.frame, twin.function, twin.reader = self.frame, self.function, self.reader
        twin.values, twin.arrays = self.values, ()
        for slot, region, is_written in self.arrays:
            moved = new_region(storages.get(region.storage, region.storage), region.geometry)
            twin.arrays += ((slot, moved, is_written),)
        return twin

    def __call__(self, Context ctx):
        cdef CFrame frame = self.frame
        cdef long long bits
        arrays = []
        for slot, region, is_written in self.arrays:
            arrays.append(ctx.write(region) if is_written else ctx.read(region))
            frame.integers[slot] = address_of(arrays[-1])
        with nogil:
            bits = call_c(&frame)
        return None if self.reader is None else self.reader(bits)

    cpdef Body body_for(self, Task task):
        cdef _CBody body = _CBody.__new__(_CBody)
        cdef Region region
        body.run, body.is_foreign, body.frame, body.call = _run, True, self.frame, self
        for slot, region, _ in self.arrays:
            if region.storage.space is not HOST:
                return None
            region.storage.ensure_host_block(True)  # whose pages come only as they are used
            body.frame.integers[slot] = region.storage.block.address() + region.geometry[2]
        if self.reader is not None and not task.recorded:
            body.returned = task.value = Returned.__new__(Returned)
            body.returned.convert, body.result = self.reader, &body.returned.word
        (<Activity>blas_threads.activity).anticipate()
        return body


@cython.final
@cython.no_gc
cdef class _CBody(Body):
    cdef CFrame frame
    cdef long long* result
    cdef Returned returned
    cdef CCall call


cdef long long _run(void* body) noexcept nogil:
    cdef long long bits = call_c(&(<_CBody>body).frame)
    if (<_CBody>body).result != NULL:
        (<_CBody>body).result[0] = bits
    return 0
