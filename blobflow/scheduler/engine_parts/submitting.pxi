# From the moment that a task is linked, the graph holds one reference to it. None of this runs
# Python, so Ctrl-C comes before a submission or after it.


def last_id():
    return <long long>graph.last_id


def reserve_ids(long long count):
    """The first of `count` ids that no task will have."""
    return locked.reserve_ids(count)


cpdef bint submit(Task task) except -1:
    """Give a task its place in the order. If it is ready, the caller must see to it."""
    return _submit(task, core.Start.BY_CALLER)


cpdef int enqueue(Task task) except -1:
    """Submit a task, for its queue's threads to take. Workers run a native body without Python."""
    if isinstance(task.fn, NativeFunction):
        _give_body(task)
        _give_key(task)
    if _submit(task, core.Start.BY_QUEUE) and task.queue is _immediate:
        _run_immediate()
    return 0


def submit_if_ready(Task task):
    """Returns whether it did. If so, the caller must see to the task."""
    cdef vector[core.Task*] after
    _prepare(task, after)
    if locked.submit_if_ready(_task(task)[0], after.data(), after.size()):
        return _lift(task, core.Start.BY_CALLER)
    Py_DECREF(task)
    _drop_accesses(task)
    return False


def blockers(Task task):
    """The pending tasks that `task` would wait for if it were submitted."""
    cdef vector[core.Task*] after
    cdef core.Owners found
    _list_after(task, after)
    try:
        _describe(task, after.size())
        locked.blockers_of(_task(task)[0], after.data(), after.size(), found)
    finally:
        _drop_accesses(task)
    return _taken(found)


cpdef int make_ready(Task task) except -1:
    locked.make_ready(_task(task)[0])
    return _run_immediate() if task.queue is _immediate else 0


def postpone(Task task, Task earlier not None):
    """For a ready task that cannot start after all: it is ready again once `earlier` completes."""
    locked.postpone(_task(task)[0], _task(earlier)[0])


cdef bint run_now(
    Queue queue, PyObject** resources, int reads, int count, NativeRun run, void* argument
) noexcept:
    """Do the work of a brief task on this thread, if nothing is in its way.

    It reads the first `reads` resources, and writes the others. There are at most FEW_RESOURCES.
    If it fails, it must have changed nothing.
    """
    cdef core.Task record
    cdef core.Access accesses[FEW_RESOURCES]
    cdef int at
    for at in range(count):
        accesses[at].resource = _resource(<Resource>resources[at])
        accesses[at].writes = accesses[at].counts_write = at >= reads
    record.queue, record.accesses, record.access_count = _queue(queue), accesses, count
    record.body.run, record.body.argument = run, argument
    return locked.run_now(record)


cdef int _give_body(Task task) except -1:
    """Only Python can tell a trace or a race checker of a task's turn."""
    cdef core.Body* record = &_task(task).body
    if task.note is None and task.race_hook is None and task.placement is None:
        task.body = (<NativeFunction>task.fn).body_for(task)
        if task.body is not None:
            record.run, record.argument = task.body.run, <void*>task.body
            record.is_brief, record.is_foreign = task.body.is_brief, task.body.is_foreign
    return 0


cdef inline int _give_key(Task task) except -1:
    if task.body is not None and task.rng_key is not None:
        task.body.rng_key[0], task.body.rng_key[1] = task.rng_key
    return 0


cdef inline bint _submit(Task task, core.Start start) except -1:
    cdef vector[core.Task*] after
    _prepare(task, after)
    if task.note is None and task.race_hook is None:
        return locked.submit(_task(task)[0], after.data(), after.size(), start)
    locked.submit(_task(task)[0], after.data(), after.size(), core.Start.HELD)
    return _lift(task, start)


cdef inline int _prepare(Task task, vector[core.Task*]& after) except -1:
    if task.after is not None:
        _list_after(task, after)
    _describe(task, after.size())
    disown(task.fn)
    if task._owners is not None:
        disown(task._owners)
        disown(task._accesses)
    if task.note is not None:
        _task(task).ready_at = &task.note._ready
    if task.race_hook is not None:
        _task(task).is_observed = True
    if task.queue.interrupted:
        task.queue.interrupted = False
    Py_INCREF(task)
    return 0


cdef int _list_after(Task task, vector[core.Task*]& after) except -1:
    cdef Task earlier
    for earlier in task.after or ():
        after.push_back(_task(earlier))
    return 0


cdef bint _lift(Task task, core.Start start) except -1:
    """For a task that was held, so that it cannot start before these are noted."""
    if task.race_hook is not None:
        task.race_hook.note_submission()
    if task.note is not None:
        task.note.id = _task(task).id
    return locked.lift(_task(task)[0], start)
