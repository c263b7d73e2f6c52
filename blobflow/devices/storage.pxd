from ..scheduler.bookkeeping cimport lock, next_serial, unlock
from ..scheduler.boxes cimport Box, covering
from ..scheduler.engine cimport Queue, Resource, Task
from ..scheduler.ownership cimport disown
from .memory cimport Block, Pool, new_block


cdef class Region:
    cdef readonly Storage storage
    cdef readonly tuple geometry
    cdef object key
    cdef Box _box

    cpdef Box box(self)


cdef class Storage(Resource):
    cdef readonly tuple geometry
    cdef readonly long long nbytes
    cdef readonly Queue queue
    cdef readonly object space
    cdef readonly Pool pool
    cdef public Block block
    cdef Task zeroing_task
    cdef public bint written
    cdef public bint shared
    cdef public bint divided
    cdef public bint is_weight, is_snapshot, is_replica
    cdef readonly long long serial
    cdef public bint orphaned
    cdef public object note, directory
    cdef public list before_write

    cpdef object get_name(self)
    cpdef void set_name(self, name) noexcept
    cpdef bint is_blank(self) noexcept
    cdef int ensure_host_block(self, bint zeroed) except -1


cdef list observers
cdef object _zeros, _empty
cpdef Region new_region(Storage storage, tuple geometry, key=*)
cpdef Storage new_storage(tuple shape, dtype, name, Queue queue, space, Pool pool)
