cdef class Observer:
    cdef public long long ends


cdef class Witness:
    cdef readonly object observer
    cdef readonly long long horizon
    cdef readonly list released_by
    cdef public object legacy

    cdef int note_submission(self) except -1
    cdef int note_release(self, Witness cause) except -1
