from ..scheduler.boxes cimport Box
from ..scheduler.engine cimport Task, declare
from .blob cimport Blob
from .slices cimport BlobSlice
from .storage cimport Region, Storage

cdef object READ

cpdef int declare_all(Task task, str role, targets, mode) except -1
cpdef int declare_blob(Task task, Blob blob, Box box, mode) except -1
cpdef list listed(str role, items, str kind)
cpdef object name_of(fn)
