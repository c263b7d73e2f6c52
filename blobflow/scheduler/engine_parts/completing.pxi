# The end of a task, and what Python has to do after it.


cpdef int launched(Task task) except -1:
    """The task is on its stream, with an event behind it."""
    if _task(task).is_observed:
        _report_release(task, True)
    # Another thread may complete it at once.
    _accesses_of(task)
    lock()
    owners, task._owners = task._owners, None
    locked.launched(_task(task)[0])
    unlock()
    del owners
    return 0


cpdef int complete(Task task, Queue serving) except -1:
    """Take a task out of the graph. `serving` is the queue that this thread turns to next."""
    if task.note is not None:
        _close_note(task)
    if _task(task).is_observed:
        _report_release(task, False)
    _give_back(task)
    locked.complete(_task(task)[0], _queue(serving))
    _let_go(task)
    return _follow_up(task.queue)


cpdef int complete_in_time(Task task, Queue serving) except -1:
    """After `perform` on the host: now, or when its conditions are met."""
    if task.conditions is None:
        return complete(task, serving)
    task.conditions.watch(partial(complete, task, None))
    return 0


cpdef int tidy() except -1:
    """Let go of the tasks that workers have completed without Python. Any thread may."""
    cdef Task task
    if not graph.finished_count:
        return 0
    cdef core.Task* record = locked.take_finished()
    interruption = None
    while record != NULL:
        task, record = <Task>record.owner, record.next_finished
        core.prefetch_owner(record)
        try:
            _give_back(task)
            _let_go(task)
        except BaseException as error:  # Ctrl-C must not lose the other tasks
            interruption = error
    if interruption is not None:
        raise interruption
    return 0


cdef inline int _follow_up(Queue queue) except -1:
    if _queue(queue).has_room_to_announce():
        _announce_room(queue)
    return _run_immediate() if graph.immediate.ready else 0


cdef inline int _give_back(Task task) except -1:
    """What keeps memory in use. Whoever waits for that memory waits for the completion."""
    cdef int at
    if _task(task).is_reused:
        task.value = None
        return 0
    if task.fn is not None or task._owners is not None or task.placement is not None:
        lock()
        held = task.fn, task._owners, task.placement  # which may have finalizers
        task.fn = task._owners = task.placement = None
        unlock()
        del held
    for at in range(task.few):
        Py_CLEAR(task.few_owners[at])
    return 0


cdef int _let_go(Task task) except -1:
    """Of the rest of a completed task, and of the graph's reference. Then wake its waiters."""
    cdef core.Task* record = _task(task)
    cdef int few
    cdef list waiters = None
    if record.watchers:
        lock()
        waiters, task.waiters = task.waiters, None
        unlock()
    if not record.is_reused:
        lock()
        accesses, task._accesses = task._accesses, _NOTHING
        few, task.few = task.few, 0
        unlock()
        del accesses
        _release_few(task, few)
        _drop_accesses(task)
        task.after = task.linked = task.body = None
    if task.race_hook is not None:
        task.race_hook.end_clock = None
    Py_DECREF(task)
    return _wake_all(waiters) if waiters else 0


cdef int _wake_all(list waiters) except -1:
    """The main thread may get here too, where Ctrl-C would lose a callback."""
    cdef ThreadState thread = this_thread()
    thread.shield()
    try:
        for wake in waiters:
            wake()
    finally:
        thread.unshield()
    return 0


cdef int _close_note(Task task) except -1:
    cdef TaskNote note = task.note
    note.state = _outcome_of(task)
    note.lane = None if task.lane is None else task.lane.name
    note.error = None if task.failure is None else task.failure.message
    with cython.critical_section(note):  # against its getter
        note.task = None
    task.note = None
    return 0


cdef int _report_release(Task cause, bint by_event) except -1:
    """Before it happens. A task that is linked after this has seen the end of `cause`."""
    cdef Task task
    for task in _dependents_of(cause, by_event):
        if task.race_hook is not None:
            lock()
            try:
                task.race_hook.note_release(cause.race_hook)
            finally:
                unlock()
    return 0


cdef int _run_immediate() except -1:
    cdef ThreadState thread = this_thread()
    cdef Task task
    while (task := _immediate.pop()) is not None:
        thread.shield()
        try:
            perform(task, None)
            complete(task, None)
        finally:
            thread.unshield()
    return 0
