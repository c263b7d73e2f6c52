"""Has memory go back at once in a free-threaded Python too.

There an object belongs to the thread that made it. If another drops the last reference, it lives
until its owner next runs Python, which an idle worker may never do.
"""

import gc
from time import monotonic, sleep

cdef extern from "Python.h":
    """
    #ifdef Py_GIL_DISABLED
    #define HAS_NO_GIL 1
    /* What CPython does itself when the owner's own count falls to zero. */
    static void merge_counts(PyObject* item) {
        if (!_Py_IsOwnedByCurrentThread(item)) return;
        Py_ssize_t own = item->ob_ref_local, shared = _Py_atomic_load_ssize(&item->ob_ref_shared);
        _Py_atomic_store_uint32_relaxed(&item->ob_ref_local, 0);
        _Py_atomic_store_uintptr_relaxed(&item->ob_tid, 0);
        while (!_Py_atomic_compare_exchange_ssize(
            &item->ob_ref_shared, &shared,
            _Py_REF_SHARED(own + (shared >> _Py_REF_SHARED_SHIFT), _Py_REF_MERGED)));
    }
    #else
    #define HAS_NO_GIL 0
    #define merge_counts(item)
    #endif
    """
    bint HAS_NO_GIL
    void merge_counts(item)

FREE_THREADED = HAS_NO_GIL
# A collection that takes longer may be in a finalizer that waits for this thread.
PATIENCE_SECONDS = 5.0


cpdef void disown(item) noexcept:
    """From now on any thread can free it. It is for whatever keeps a Blob's memory."""
    merge_counts(item)


def collect_garbage():
    """A whole collection. `gc.collect` gives 0 at once while another thread is in one."""
    deadline = monotonic() + PATIENCE_SECONDS
    while True:
        cycle = []
        cycle.append(cycle)
        del cycle  # so that a real one finds something
        if gc.collect() or monotonic() > deadline:
            return
        sleep(0.001)
