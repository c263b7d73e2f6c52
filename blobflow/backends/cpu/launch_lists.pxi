# In a dry run (dry_run.py) the calls of this module get Places, and are noted instead of made.

# See ../launch_cache.pyx.
launch_lists = {}


@cython.final
cdef class HostLaunchList:
    """A `LaunchList` of loops/launch_list.hpp, and the objects that it points into."""

    def __cinit__(self):
        self.steps, self.kept = new LaunchList(), []

    def __dealloc__(self):
        cdef LaunchList* steps = _steps(self)
        del steps

    def finish(self):
        self.is_brief = _steps(self).is_brief()

    cdef Body bound_to(self, list storages):
        """One for each slot but the last, which is the `rng_key`'s. The task keeps them."""
        cdef _Launch launch = _Launch.__new__(_Launch)
        cdef Storage storage
        launch.launch_list, launch.steps = self, _steps(self)
        launch.run, launch.is_brief = _run_launch, self.is_brief
        launch.operands.reserve(len(storages) + 1)
        for storage in storages:
            launch.operands.push_back(<char*><size_t>storage.block.address())
        launch.operands.push_back(<char*>launch.rng_key)
        return launch

    cdef bint run_now(self, Queue queue, PyObject** storages, int reads, int count) except -1:
        """As the scheduler's `run_now`."""
        cdef _Addresses given
        cdef int slot
        given.steps = _steps(self)
        for slot in range(count):
            given.operands[slot] = <char*><size_t>(<Storage>storages[slot]).block.address()
        return run_now(queue, storages, reads, count, _run_addresses, &given)


cdef inline LaunchList* _steps(HostLaunchList launch_list) noexcept:
    return <LaunchList*>launch_list.steps


cdef struct _Addresses:
    LaunchList* steps
    char* operands[FEW_RESOURCES]


cdef long long _run_addresses(void* given) noexcept nogil:
    cdef Report report
    return (<_Addresses*>given).steps.run((<_Addresses*>given).operands, run_chunks, report)


@cython.final
@cython.no_gc
cdef class _Launch(Body):
    cdef HostLaunchList launch_list
    cdef LaunchList* steps
    cdef vector[char*] operands
    cdef Report report

    cdef object error(self, long long outcome):
        return _error_of(outcome, self.report.value, self.report.bound)


cdef long long _run_launch(void* launch) noexcept nogil:
    cdef char** operands = (<_Launch>launch).operands.data()
    return (<_Launch>launch).steps.run(operands, run_chunks, (<_Launch>launch).report)


cdef class Place:
    """An array at an address that is not known yet."""

    cdef readonly HostLaunchList launch_list
    cdef readonly int slot
    cdef readonly Py_ssize_t offset
    cdef readonly tuple shape, strides
    cdef readonly object dtype
    cdef vector[Py_ssize_t] sizes, steps

    def __init__(self, HostLaunchList launch_list, int slot, tuple geometry):
        self.launch_list, self.slot = launch_list, slot
        self.shape, self.dtype, self.offset, strides = geometry
        if strides is None:
            strides, step = [], self.dtype.itemsize
            for size in reversed(self.shape):
                strides.insert(0, step)
                step *= size
        self.strides = tuple(strides)
        self.sizes, self.steps = self.shape, self.strides


def empty(tuple shape, dtype, like):
    """Scratch memory for the calls that also use the array `like`."""
    cdef LaunchList* steps
    if not isinstance(like, Place):
        return numpy_empty(shape, dtype)
    steps = _steps((<Place>like).launch_list)
    scratch = type(like)(like.launch_list, SCRATCH, (shape, dtype, steps.scratch_bytes, None))
    steps.scratch_bytes += (scratch.size * scratch.itemsize + 63) // 64 * 64
    return scratch


def run_if_any(flags, calls):
    """`flags` are booleans from `empty`, which earlier calls set. `calls()` makes more calls."""
    if not isinstance(flags, Place):
        if flags.any():
            calls()
        return
    cdef LaunchList* steps = _steps((<Place>flags).launch_list)
    cdef int64_t branch = steps.begin_branch(Range(flags.offset, flags.offset + flags.size))
    calls()
    steps.end_branch(branch)


cdef HostLaunchList _list_of(list arguments):
    for argument in arguments:
        if isinstance(argument, Place):
            return (<Place>argument).launch_list
    return None


cdef int _keep_constant(HostLaunchList noting, array, bint is_written) except -1:
    """A real array in a dry run cannot come from the operands, unless a call writes it."""
    if noting is not None:
        if is_written:
            raise TypeError("a launch list cannot write to an array of the kernel function's own")
        noting.kept.append(array)
    return 0


cdef int _note_program(
    HostLaunchList noting, Program program, ProgramCall& call, list arguments, vector[Array]& arrays
) except -1:
    cdef vector[int] slots
    cdef const Port* port
    if program.functions:
        raise TypeError("a launch list cannot call NumPy")
    for index in range(arrays.size()):
        port = &call.code.port()[index]
        argument = arguments[port.argument]
        if isinstance(argument, Place):
            slots.push_back((<Place>argument).slot)
        else:
            slots.push_back(ABSOLUTE)
            _keep_constant(noting, argument, port.is_output)
    noting.kept.append(program)
    noting.can_fail |= program.can_fail
    _steps(noting).add_program(call, arrays.data(), slots.data())
    return 0
