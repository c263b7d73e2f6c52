"""Calls the C++ of loops/, kernels and the interpreter, with the task's idle workers helping."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBUF_WRITE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t
from libc.string cimport strlen
from libcpp.vector cimport vector

from ...devices.storage cimport Storage
from ...scheduler.engine cimport FEW_RESOURCES, run_chunks, run_now

from numpy import empty as numpy_empty
from numpy import ndarray

from ...devices.kernel_faults import error_for

cdef extern from "loops/dispatch.hpp" nogil:
    struct Chunk:
        int64_t index, count

    struct Report:
        int64_t fault, value, bound

    struct Range:
        int64_t start, stop

    union Word:
        void* pointer
        int64_t integer
        double real

    ctypedef void (*Entry)(Chunk, const Word*) noexcept nogil

    struct Kernel:
        const char* name
        const char* signature
        Entry float32, float64

    struct Operation:
        const char* name

    struct Build:
        const Kernel* kernels
        const Operation* operations

    const Build* build_for(const char* instruction_set)

    struct Port:
        int64_t argument, is_output

    cppclass Code:
        int64_t ports
        const Port* port() const

    struct Array:
        char* data
        int64_t ndim
        const Py_ssize_t* shape
        const Py_ssize_t* strides
        Word number

    cppclass NumPyArray:
        char* data
        int ndim
        Py_ssize_t* shape
        Py_ssize_t* strides
        bint is_writable()

    ctypedef void (*RunChunks)(
        void (*chunk)(void*, long long) noexcept nogil, void* argument, long long count
    ) noexcept nogil

    enum:
        MOST_DIMENSIONS, MOST_ARGUMENTS, ABSOLUTE, SCRATCH, NO_MEMORY

    struct KernelCall:
        Entry entry
        int64_t start, stop
        Word words[MOST_ARGUMENTS]
        int slots[MOST_ARGUMENTS]

    Report run_kernels(KernelCall* calls, int64_t count, RunChunks run_chunks)

    cppclass ProgramCall:
        const Code* code
        const Operation* operations
        Array loops
        int64_t start, stop, block
        bint in_blocks
        void* owner
        void (*call_numpy)(void*, int64_t, int64_t, char*, char**) noexcept nogil
        int64_t points()
        int64_t run(Array* arrays, RunChunks run_chunks) except +

    cppclass LaunchList:
        int64_t scratch_bytes
        void add_kernels(const KernelCall* calls, int64_t count) except +
        void add_program(const ProgramCall& call, const Array* arrays, const int* slots) except +
        int64_t begin_branch(Range flags) except +
        void end_branch(int64_t branch)
        bint is_brief()
        int64_t run(char** operands, RunChunks run_chunks, Report& report)

cdef enum:
    LEAST_WITHOUT_GIL = 1024  # points of a program: fewer take less time than passing it on

include "launch_lists.pxi"

# Those that this processor has, best first.
INSTRUCTION_SETS = tuple(
    [name for name in ("avx512", "avx2", "baseline") if build_for(name.encode()) != NULL]
)

cdef const Kernel* _kernels
cdef const Operation* _operations
cdef object _ndarray = ndarray
cdef dict _numbers = {}
OPERATIONS = {}  # the number of each of the interpreter's, by its name


def use(str instruction_set):
    """For tests, which try the code that older processors get."""
    global _kernels, _operations
    cdef Py_ssize_t number = 0
    if instruction_set not in INSTRUCTION_SETS:
        raise ValueError(f"this processor runs {INSTRUCTION_SETS}, not {instruction_set!r}")
    cdef const Build* build = build_for(instruction_set.encode())
    _kernels, _operations = build.kernels, build.operations
    launch_lists.clear()
    while _kernels[number].name != NULL:
        _numbers[_kernels[number].name.decode()] = number
        number += 1
    number = 0
    while _operations[number].name != NULL:
        OPERATIONS[_operations[number].name.decode()] = number
        number += 1


use(INSTRUCTION_SETS[0])


def run(*call):
    """`run(name, chunks, *arguments)`. A pointer takes an array or None.

    The arrays of floats are all float32 or all float64. Nothing checks their shapes or strides.
    """
    run_together((call,))


def run_together(calls):
    """Several calls as for `run`, whose chunks may run in any order."""
    cdef Py_ssize_t index, total = 0
    cdef Report report
    cdef vector[KernelCall] prepared = vector[KernelCall](len(calls))
    cdef HostLaunchList noting = _list_of([argument for call in calls for argument in call])
    for index in range(len(calls)):
        _prepare(&prepared[index], calls[index], noting)
        prepared[index].start = total
        total += <Py_ssize_t>calls[index][1]
        prepared[index].stop = total
    if noting is not None:
        _steps(noting).add_kernels(prepared.data(), prepared.size())
        return
    with nogil:
        report = run_kernels(prepared.data(), prepared.size(), run_chunks)
    if report.fault:
        raise error_for(report.fault, report.value, report.bound)


cdef int _prepare(KernelCall* prepared, tuple call, HostLaunchList noting) except -1:
    cdef const Kernel* kernel = &_kernels[<Py_ssize_t>_numbers[call[0]]]
    cdef Py_ssize_t index, itemsize = 0, count = strlen(kernel.signature)
    cdef Py_buffer view
    cdef char letter
    if len(call) - 2 != count or count > MOST_ARGUMENTS:
        raise TypeError(f"kernel {call[0]} takes {count} arguments, not {len(call) - 2}")
    for index in range(MOST_ARGUMENTS):
        prepared.slots[index] = ABSOLUTE
    for index in range(count):
        letter, argument = kernel.signature[index], call[index + 2]
        if letter == b"i":
            prepared.words[index].integer = argument
        elif letter == b"d":
            prepared.words[index].real = argument
        elif argument is None:
            prepared.words[index].pointer = NULL
        else:
            if isinstance(argument, Place):
                prepared.words[index].integer = (<Place>argument).offset
                prepared.slots[index] = (<Place>argument).slot
            else:
                flags = PyBUF_STRIDES | PyBUF_WRITABLE * (letter in b"wW")
                PyObject_GetBuffer(argument, &view, flags)
                prepared.words[index].pointer = view.buf  # which `call` keeps alive
                PyBuffer_Release(&view)
                _keep_constant(noting, argument, letter in b"wW")
            if letter in b"rw":
                size = argument.itemsize
                itemsize = itemsize or size
                if size != itemsize or size not in (4, 8):
                    raise TypeError(f"kernel {call[0]} got {argument.dtype} as argument {index}")
    prepared.entry = kernel.float64 if itemsize == 8 else kernel.float32
    return 0


@cython.final
cdef class Program:
    """The words of a `Code` in loops/interpreter.hpp, and the NumPy functions that it calls.

    Such a function gets a count of elements, and the memory of its result and its operands.
    """

    cdef bytes words
    cdef list functions
    cdef bint can_fail

    def __init__(self, bytes words, list functions, bint can_fail):
        self.words, self.functions, self.can_fail = words, functions, can_fail

    def run(
        self, list arguments, tuple loops=None, summed=None, int64_t block=1, bint in_blocks=False
    ):
        """See `Launch::plan` for the settings.

        Arguments are floats, integers, and arrays that broadcast to the loops, which by default
        have the shape of the last output. Nothing checks their shapes or dtypes.
        """
        cdef const Code* code = <const Code*><const char*>self.words
        cdef Py_ssize_t index
        cdef Py_ssize_t sizes[MOST_DIMENSIONS]
        cdef int64_t outcome
        cdef ProgramCall call
        cdef vector[Array] arrays = vector[Array](code.ports)
        cdef HostLaunchList noting = _list_of(arguments)
        for index in range(code.ports):
            _open(arguments[code.port()[index].argument], &code.port()[index], &arrays[index])
        call.loops = arrays[code.ports - 1]
        if loops is not None:
            if len(loops) > MOST_DIMENSIONS:
                raise ValueError(f"a kernel cannot have {len(loops)} loops")
            for index in range(len(loops)):
                sizes[index] = loops[index]
            call.loops.ndim, call.loops.shape = len(loops), sizes
        call.start = call.stop = call.loops.ndim
        if summed is not None:
            call.start, call.stop = summed
        call.code, call.operations, call.block, call.in_blocks = code, _operations, block, in_blocks
        if noting is not None:
            _note_program(noting, self, call, arguments, arrays)
            return
        owner = [self.functions]  # and then the errors that they raise
        call.owner, call.call_numpy = <void*>owner, _call_numpy
        if call.points() < LEAST_WITHOUT_GIL:
            outcome = call.run(arrays.data(), run_chunks)
        else:
            with nogil:
                outcome = call.run(arrays.data(), run_chunks)
        if len(owner) > 1:
            raise owner[1]
        if outcome:
            raise _error_of(outcome)


cdef object _error_of(int64_t outcome, int64_t value=0, int64_t bound=0):
    if outcome == NO_MEMORY:
        return MemoryError("there is no memory for a kernel's scratch")
    return error_for(outcome, value, bound)


cdef int _open(argument, const Port* port, Array* array) except -1:
    cdef NumPyArray* given = <NumPyArray*><void*>argument
    if PyObject_TypeCheck(argument, <PyTypeObject*>_ndarray):
        if port.is_output and not given.is_writable():
            raise ValueError(f"a program's output, argument {port.argument}, is read-only")
        array.data, array.ndim = given.data, given.ndim
        array.shape, array.strides = given.shape, given.strides
        return 0
    if isinstance(argument, Place):
        array.data, array.ndim = <char*>(<Place>argument).offset, (<Place>argument).sizes.size()
        array.shape, array.strides = (<Place>argument).sizes.data(), (<Place>argument).steps.data()
        return 0
    array.data, array.ndim = <char*>&array.number, 0
    if type(argument) is float:
        array.number.real = argument
    else:
        array.number.integer = argument
    return 0


cdef void _call_numpy(
    void* owner, int64_t function, int64_t count, char* result, char** operands
) noexcept with gil:
    cdef list shared = <list>owner
    try:
        # Each is as long as the widest dtype needs. The function takes what its own does.
        memory = [PyMemoryView_FromMemory(result, 8 * count, PyBUF_WRITE)]
        for index in range(3):
            memory.append(PyMemoryView_FromMemory(operands[index], 8 * count, PyBUF_WRITE))
        shared[0][function](count, *memory)
    except BaseException as error:
        shared.append(error)
