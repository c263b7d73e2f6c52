from ..scheduler.engine cimport Activity, Task, complete_in_time, perform
from ..scheduler.threads cimport ThreadState, this_thread
from .context cimport DeviceLane
from .streams.launcher cimport Launcher


cdef list _launched

cpdef int wait_until_ready(Task task) except -1
cpdef int run_on_host(Task task, DeviceLane lane) except -1
cpdef int run_on_stream(Task task, Launcher launcher) except -1
cdef int _admit(Task task) except -1
cdef Task _blocker(Task task)
