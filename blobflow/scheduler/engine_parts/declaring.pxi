# What a task declares. Most declare a few whole resources, which stay in its `few_` fields. They
# move into the dict `accesses` and the list `owners` only once somebody asks for those.

cdef dict _NOTHING = {}

cdef enum:
    SMALL_BYTES = 512  # Python's allocator is quick up to here


cpdef int declare(Task task, Resource resource, Box box, mode, owner) except -1:
    """Add an access, to all of the resource if `box` is None. The task keeps `owner` alive."""
    cdef int at = task.few
    if task._accesses is None and box is None and at < FEW_RESOURCES:
        if task.mode_of(resource) is None:
            Py_INCREF(resource)
            Py_INCREF(owner)
            task.few_resources[at], task.few_owners[at] = <PyObject*>resource, <PyObject*>owner
            task.few_modes[at] = <int>mode
            task.few += 1
            return 0
    add_access(_accesses_of(task), resource, box, mode)
    task._owners.append(owner)
    return 0


cdef dict _accesses_of(Task task):
    cdef int at
    if task._accesses is None:
        accesses, owners = {}, []
        for at in range(task.few):
            accesses[<object>task.few_resources[at]] = <int>task.few_modes[at]
            if task.few_owners[at] != NULL:
                owners.append(<object>task.few_owners[at])
        disown(accesses)
        disown(owners)
        lock()
        task._accesses, task._owners = accesses, owners
        _drop_few(task)
        unlock()
    return task._accesses


cdef void _drop_few(Task task) noexcept:
    cdef int count = task.few
    task.few = 0
    _release_few(task, count)


cdef void _release_few(Task task, int count) noexcept:
    cdef int at
    for at in range(count):
        Py_XDECREF(task.few_owners[at])
        Py_XDECREF(task.few_resources[at])


cdef int _describe(Task task, Py_ssize_t parents) except -1:
    """Give the record its accesses, each of which holds its resource until `_drop_accesses`.

    It also gets room for edges: to its `parents`, and two for each linked resource.
    """
    cdef core.Task* record = _task(task)
    cdef Py_ssize_t at, count = task.few
    cdef bint writes
    if record.body.run == NULL:
        record.body.argument = <void*>task.fn
    if task._accesses is not None:
        for mode in task._accesses.values():
            count += len(mode.boxes) if type(mode) is Parts else 1
    if not count and not parents:
        return 0
    cdef Py_ssize_t edges = parents + 2 * (count if task.linked is None else len(task.linked))
    cdef Py_ssize_t nbytes = count * sizeof(core.Access), edge_bytes = sizeof(core.Edge)
    record.edge_room = min(edges, max(0, SMALL_BYTES - nbytes) // edge_bytes)
    record.accesses = <core.Access*>PyMem_Malloc(nbytes + record.edge_room * edge_bytes)
    if record.accesses == NULL:
        raise MemoryError(f"there is no memory for a task's {count} accesses")
    for at in range(task.few):
        writes = task.few_modes[at] != <int>READ
        _add(task, <Resource>task.few_resources[at], None, writes, writes and not task.keeps_values)
    if task._accesses is not None:
        _add_all(task, True)
        if record.access_count < count:
            record.unlinked_count = count - record.access_count
            _add_all(task, False)
    return 0


cdef int _add_all(Task task, bint linked) except -1:
    cdef bint counts_write
    for resource, mode in task._accesses.items():
        if linked != (task.linked is None or resource in task.linked):
            continue
        counts_write = mode != READ and not task.keeps_values
        if type(mode) is not Parts:
            _add(task, resource, None, mode != READ, counts_write)
            continue
        for box, own in mode.boxes.items():
            _add(task, resource, box, own != READ, counts_write)
            counts_write = False
    return 0


cdef inline void _add(
    Task task, Resource resource, Box box, bint writes, bint counts_write
) noexcept:
    cdef core.Task* record = _task(task)
    cdef core.Access* access = record.accesses + record.access_count
    construct(access)
    access.user, access.resource, access.box = record, _resource(resource), bounds_of(box)
    access.writes, access.counts_write = writes, counts_write
    record.access_count += 1
    Py_INCREF(resource)


cdef void _drop_accesses(Task task) noexcept:
    cdef core.Task* record = _task(task)
    cdef core.Access* accesses = record.accesses
    cdef int at, count = record.access_count
    record.accesses = NULL
    record.access_count = record.unlinked_count = record.edge_room = 0
    for at in range(count):
        Py_XDECREF(<PyObject*>accesses[at].resource.owner)
    PyMem_Free(accesses)
