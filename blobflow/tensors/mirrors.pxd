from ..devices.blob cimport Blob
from ..devices.storage cimport Storage
from ..scheduler.threads cimport this_thread


cdef class _Guard:
    cdef object _mirror, _watchers
    cdef bint is_set
    cdef object __weakref__

    cdef set(self, Storage storage)
    cdef lift(self)


cdef class Mirror(Blob):
    cdef object _layout, _fetch, _store, _source, _source_layout, _base, _kept, _catching_up
    cdef bint _is_stale, _is_busy
    cdef _Guard _guard

    cpdef catch_up(self)
    cdef _catch_up(self, Blob source)
    cdef _keep_source(self)
    cdef _transfer(self, Blob source, bint to_source)
    cdef bint _is_older_than_step(self) except -1
    cdef _catch_up_in_step(self, Blob source)
