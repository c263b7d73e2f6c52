cdef enum:
    LOOKAHEAD = 4  # tasks that are fetched into the cache before their turn


@cython.final
cdef class Batch:
    """Tasks for workers that are submitted together, again and again, as those of a replay are.

    The `models` are never submitted. Their copies are, and each is used again once it has
    completed. `parents` has the earlier models that each one follows, and `linked` the resources
    that it is still linked by. The models up to each of the `stops` are a piece: they are for one
    queue, and no other task comes between them.
    """

    cdef list models
    cdef vector[int] starts, parents
    # So that a round need not touch the models, which take as much of the cache as their copies.
    cdef vector[int] priorities, stops
    cdef vector[char] have_keys
    cdef object rounds  # lists with a copy of each model, the least recently submitted first

    def __init__(self, list models, parents, linked, stops):
        cdef Task model
        self.models, self.stops, self.rounds = models, stops, deque()
        self.starts.push_back(0)
        for model, own, resources in zip(models, parents, linked, strict=True):
            model.linked, model.race_hook = resources, None
            if isinstance(model.fn, NativeFunction):
                _give_body(model)
            for parent in own:
                self.parents.push_back(parent)
            self.starts.push_back(self.parents.size())
            self.priorities.push_back(_task(model).priority)
            self.have_keys.push_back(model.rng_key is not None)

    def submit(self, deal_keys):
        """It waits for room before each piece. `deal_keys(place, count)` gives an `rng_key`."""
        cdef list tasks = self._take_round()
        cdef vector[core.Task*] records
        cdef int at, first = 0, stop
        cdef Task task
        records.reserve(len(tasks))
        for stop in self.stops:
            _wait_for_room((<Task>self.models[first]).queue, stop - first)
            for at in range(first, stop):
                if at + LOOKAHEAD < len(tasks):
                    core.prefetch_owner(_record_in(PyList_GET_ITEM(tasks, at + LOOKAHEAD)))
                task = self._renewed(tasks, at)
                _task(task).prefetch_parts(_task(task).edge_room)
                if self.have_keys[at]:
                    task.rng_key = deal_keys(at, (<Task>self.models[at]).rng_key)
                    _give_key(task)
                records.push_back(_task(task))
            for at in range(first, stop):
                Py_INCREF(tasks[at])
            locked.submit_all(records.data(), first, stop, self.starts.data(), self.parents.data())
            first = stop
        self.rounds.append(tasks)

    cdef list _take_round(self):
        cdef list tasks
        tidy()
        try:
            tasks = self.rounds.popleft()
        except IndexError:
            return [None] * len(self.models)
        if _task(tasks[len(tasks) - 1]).stage == core.COMPLETED:
            return tasks
        self.rounds.appendleft(tasks)
        return [None] * len(self.models)

    cdef Task _renewed(self, list tasks, int at):
        """The copy at that place is used again only if the list alone has it, and it went well."""
        cdef Task task = <Task>tasks[at]
        if task is not None and Py_REFCNT(task) == 2 and task.failure is None:
            _task(task).renew(self.priorities[at])
            return task
        task = tasks[at] = _copy_of(<Task>self.models[at], self.starts[at + 1] - self.starts[at])
        return task


cdef int _wait_for_room(Queue queue, int count) except -1:
    queue.check_usable()
    if not queue.has_room(count):
        waiting.wait_for_room(queue, count)
        queue.check_usable()
    queue.interrupted = False
    return 0


cdef inline core.Task* _record_in(PyObject* task) noexcept:
    """It reads no memory, not even a count of references."""
    return <core.Task*>(<Task>task).record


cdef Task _copy_of(Task model, int parents):
    cdef Task task = bare_task(model.fn, model.queue, model.name, _task(model).priority)
    task.origin, task.parts = model.origin, model.parts
    task._accesses, task._owners, task.linked = model._accesses, model._owners, model.linked
    task.recorded = _task(task).is_reused = True
    task.race_hook = None
    if model.rng_key is None:
        task.body = model.body
        _task(task).body = _task(model).body
    elif model.body is not None:
        _give_body(task)  # of its own, as several rounds may be pending with their keys
    _describe(task, parents)
    return task
