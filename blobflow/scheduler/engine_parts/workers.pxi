def work(Queue queue, Lane lane, Activity activity):
    """The life of one worker. core/worker.hpp has the part of it that is outside Python."""
    cdef ThreadState thread = this_thread()
    cdef core.Need need = core.Need.TAKE
    cdef core.Worker* worker
    worker = new core.Worker(_queue(queue)[0], _activity(activity)[0], lane._launches)
    thread.activity = activity
    try:
        while need != core.Need.EXIT:
            while worker.take():
                if worker.runs_natively:
                    worker.outcome = worker.task.body.run(worker.task.body.argument)
                else:
                    _perform_in_python(<Task>worker.task.owner, lane, activity)
                if not _pass_on(worker, queue):
                    _finish(worker, queue, activity)
            if not queue.has_ready():
                _do_chores(queue, activity)
            thread.task = _IN_C
            with nogil:
                need = worker.serve()
            thread.task = None
            if need == core.Need.FINISH:
                _finish(worker, queue, activity)
            if need != core.Need.TAKE:
                _do_chores(queue, activity)
    finally:
        del worker


cdef inline int _perform_in_python(Task task, Lane lane, Activity activity) except -1:
    if not _activity(activity).serves_this_thread():
        _switch_on(activity)
    task.lane = lane
    return perform(task, lane.context_for(task))


cdef inline bint _pass_on(core.Worker* worker, Queue queue) except -1:
    """The short way to finish a task, if nothing of it is of interest afterwards."""
    cdef Task task = <Task>worker.task.owner
    if worker.outcome or task.value is not None or task.failure is not None:
        return False
    if task.conditions is not None or task.note is not None:
        return False
    _give_back(task)
    if not worker.pass_on():
        return False
    if not worker.has_set_aside:
        _let_go(task)
    if not worker.has_next:
        tidy()
        _follow_up(queue)
    return True


cdef inline int _finish(core.Worker* worker, Queue queue, Activity activity) except -1:
    cdef Task task = <Task>worker.task.owner
    if worker.outcome:
        task.failure = Failure.raised(task, task.body.error(worker.outcome))
        conclude(task, True)
    if worker.put_down():
        _rest(activity)
    return complete_in_time(task, queue)


cdef int _do_chores(Queue queue, Activity activity) except -1:
    tidy()
    _follow_up(queue)
    return 0 if queue.has_ready() else _rest(activity)
