from ..scheduler.accesses cimport allows
from ..scheduler.boxes cimport Box, whole_box
from ..scheduler.engine cimport Lane, Task
from .blob cimport Blob
from .storage cimport Region, Storage, new_region

cdef object READ, OVERWRITE, Parts


cdef class Workspace:
    cdef object memory, address, spare
    cdef long long nbytes, user
    cdef dict spare_arrays


cdef class DeviceLane(Lane):
    cdef readonly object xp
    cdef readonly object space
    cdef readonly object stream
    cdef readonly object gpu
    cdef public Workspace workspace
    cdef list spare_events

    cpdef object context_for(self, Task task)


cdef class Context:
    cdef Task task
    cdef DeviceLane lane
    cdef object generator
    cdef public dict _renames
    cdef public tuple _private

    cpdef object read(self, target)
    cpdef object write(self, target)
    cdef object _array(self, target, bint writable)
    cdef int _check_part(self, Storage storage, Region region, parts, bint writes) except -1
    cdef Workspace _workspace(self, nbytes)
    cdef object _allocate(self, shape, dtype)
    cdef int _check_running(self) except -1
    cdef object _gpu(self, str member)
