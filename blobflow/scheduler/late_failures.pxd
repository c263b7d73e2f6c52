from .queue cimport Queue
from .task cimport Resource, Task


cdef int READ, OVERWRITE, COMPLETED


cdef list _started_after(Task first, list queues)
cdef int _spread(Task first, failure, list later) except -1
