# distutils: language = c++
"""The one lock for the Python objects around tasks: marks, waiters, pools, events and claims.

It is held for a few compiled statements, which call no Python and drop no last reference to a
user's object. So its holder waits for nothing but the core's lock, and Ctrl-C cannot come between
them. A thread may take it again.
"""

cdef extern from *:
    """
    #include <pthread.h>

    #include "sync.hpp"

    static core::Mutex mutex;
    static std::atomic<void*> holder;  /* only a thread itself puts its own name here */
    static int depth, was_collecting;
    static long long serial;

    static void reset_mutex() { depth = 0, holder = nullptr, mutex.unlock(); }

    /* Before 3.12 any allocation may start a collection, and so run anybody's finalizer. */
    #define COLLECTS_ANYWHERE (PY_VERSION_HEX < 0x030C0000)

    static void take_mutex() {
        void* own = (void*)pthread_self();
        if (holder.load(std::memory_order_relaxed) == own) return (void)depth++;
        if (!mutex.try_lock() && !mutex.spin()) {
            Py_BEGIN_ALLOW_THREADS mutex.lock(); Py_END_ALLOW_THREADS
        }
        holder.store(own, std::memory_order_relaxed);
        depth = 1;
        /* An object that is stored under the lock, once and for good, is read without it. */
        std::atomic_thread_fence(std::memory_order_release);
        if (COLLECTS_ANYWHERE) was_collecting = PyGC_Disable();
    }

    static void give_mutex() {
        if (--depth) return;
        if (COLLECTS_ANYWHERE && was_collecting) PyGC_Enable();
        holder.store(nullptr, std::memory_order_relaxed);
        mutex.unlock();
    }

    #define guard_against_fork() pthread_atfork(NULL, NULL, reset_mutex)
    #define raise_serial() __atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED)
    """
    void guard_against_fork()
    void take_mutex()
    void give_mutex()
    long long raise_serial()

guard_against_fork()


cpdef void lock() noexcept:
    take_mutex()


cpdef void unlock() noexcept:
    give_mutex()


cpdef long long next_serial() noexcept:
    """Higher than all before it, on any thread."""
    return raise_serial()
