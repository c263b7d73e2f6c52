from libcpp cimport bool
from libcpp.vector cimport vector

from .bounds cimport Bounds

# Only steps that a thread with the GIL has asked for call these.
ctypedef void (*Retain)(void* owner) noexcept
ctypedef void (*Publish)(void* owner, void* reason) noexcept

cdef extern from "worker.hpp" namespace "core" nogil:
    ctypedef long long Count
    ctypedef vector[void*] Owners
    ctypedef void (*Chunk)(void* argument, Count index) noexcept nogil

    double now()
    T load_relaxed[T](const T& place)

    cppclass Resource:
        void* owner
        Count users, version, weight
        bint is_marked

    cppclass Access:
        void* user
        Resource* resource
        const Bounds* box
        bint writes, counts_write

    cppclass Edge:
        pass

    cppclass Body:
        Count (*run)(void* argument) noexcept nogil
        void* argument
        bint is_brief, is_foreign

    enum Stage:
        WAITING, LAUNCHED, COMPLETED

    cppclass Task:
        void* owner
        Queue* queue
        Access* accesses
        int access_count, unlinked_count
        char edge_room
        Body body
        double* ready_at
        bint is_reused, is_observed, is_started, is_cancelled
        Stage stage
        int priority, unmet, watchers
        Count id
        Task* next_finished "of_queue.next"
        void renew(int priority)
        void prefetch_parts(int edge_count)

    void prefetch_owner(const Task* task)

    cppclass Server:
        pass

    cppclass Queue:
        Count max_pending, max_bytes
        void* domain
        Count ready "ready.size"
        Count pending, pending_bytes, submitted, demand
        bint is_retired, has_failed
        bint is_over()
        bint has_room(Count tasks)
        bint has_room_to_announce()

    cppclass Graph:
        Count last_id, marked, finished_count
        Queue* immediate
        Retain retain

    Graph graph

    enum class Start:
        BY_QUEUE, BY_CALLER, HELD

    cppclass Locked:
        bint submit(Task& task, Task** after, Count after_count, Start start)
        bint submit_if_ready(Task& task, Task** after, Count after_count)
        void submit_all(Task** tasks, int first, int stop, const int* starts, const int* parents)
        bint lift(Task& task, Start start)
        void make_ready(Task& task)
        Task* pop(Queue& queue)
        void start(Task& task)
        bint cancel(Task& task, Publish publish, void* reason)
        void postpone(Task& task, Task& earlier)
        void launched(Task& task)
        Count complete(Task& task, Queue* serving)
        bint run_now(Task& task)
        Count reserve_ids(Count count)
        Task* take_finished()
        void set_marked(Resource& resource, bint is_marked)
        void overlap(Resource& one, Resource& other)
        void forget(Resource& resource)
        bint watch(Task& task, int change)
        void watch_room(Queue& queue, Count change)
        void add_demand(Queue& queue, Count change)
        void poke(Queue& queue)
        void park(Queue& queue, Server& server, double timeout)
        void retire(Queue& queue)
        void forget_servers(Queue& queue)
        void let_go(Queue* queue)
        void users_of(Resource& resource, const Bounds* box, bint writes, Owners& found)
        bint is_written(Resource& resource, const Bounds* box)
        void blockers_of(Task& task, Task** after, Count after_count, Owners& found)
        void causes_of(Task& task, Owners& found)
        void dependents_of(Task& task, bint by_event, Owners& found)
        void pending_on(Queue& queue, Owners& found)
        void newest_up_to(Queue& queue, Count id, Owners& found)

    # Each use takes the lock for one step.
    Locked locked "core::Locked()"

    void guard_against_fork()

    cppclass Offer:
        void take_chunks()

    ctypedef void (*Around)(Offer* offer) noexcept nogil

    Offer* open_offer(Queue& queue, Chunk chunk, void* argument, Count count, Around around)
    void close_offer(Offer* offer)
    void run_chunks(Chunk chunk, void* argument, Count count)

    cppclass Activity:
        bint is_on, is_per_thread
        bool (*is_outdated)() noexcept nogil
        bint serves_this_thread()
        bint enter()
        void leave()
        void begin_switching(bint is_for_all)
        void end_switching()
        bint rest()

    enum class Need:
        TAKE, FINISH, CHORES, EXIT

    cppclass Worker:
        Worker(Queue& queue, Activity& activity, Count& taken) except +
        Task* task
        bint runs_natively, has_next, has_set_aside
        Count outcome
        Queue queue
        bint take()
        bint pass_on()
        bint put_down()
        Need serve()

    Worker* current_worker "core::Worker::current"
