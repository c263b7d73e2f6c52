from ..scheduler.binding.quick cimport bind
from ..scheduler.functions cimport plain_function_name
from ..scheduler.engine cimport Queue, Task, bare_task, new_task
from ..scheduler.threads cimport ThreadState, this_thread
from .blob cimport Blob, new_blob
from .c_functions cimport is_c_function
from .declaring cimport declare_all, name_of
from .streams.launcher cimport Launcher
from .memory cimport Pool
from .passing cimport with_arguments
from .sinks cimport Sink
from .storage cimport Region, Storage, new_storage


cdef object READ, WRITE, OVERWRITE, FunctionType


cdef class Device:
    cdef readonly str name
    cdef readonly bint check, _serial, _has_plain_workers
    cdef public Sink _sink
    cdef readonly Queue _queue
    cdef public Launcher _launcher
    cdef public object _space, _residents
    cdef public Pool _pool
    cdef public list _lanes
    cdef public object _seed, _seed_mask
    cdef public long long _random_tasks
    cdef object __weakref__

    cpdef Blob _new_blob(self, tuple shape, dtype, name=*)
    cpdef Task _prepare(self, fn, reads, writes, overwrites, name, priority, bint rng)
    cdef list _bind(self, Task task, adds, args, after)
    cpdef _check_may_submit(self)
    cpdef Task _submit(self, Task task)
    cpdef Task _recorded_task(self, op, fn, accesses, owners)
