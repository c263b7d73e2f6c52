// What the core knows of tasks, resources and queues. The graph's lock guards all of it.
//
// A task's record lies inside its Python object, and so does a resource's. To the core that is an
// opaque `owner`, which whoever submits a task keeps alive, with its resources, until it completes.
#pragma once

#include <memory>
#include <vector>

#include "hazards.hpp"
#include "list.hpp"
#include "sync.hpp"
#include "throttle.hpp"

namespace core {

struct Offer;
struct Queue;
struct Task;

// Something that tasks are ordered by. It refers to pending tasks only.
struct Resource {
  void* owner = nullptr;
  Frontier frontier;
  std::vector<Resource*> aliases;  // those that overlap it: a use of one is a use of the others
  Published<Count> users;          // linked accesses
  Published<Count> version;        // writers submitted so far
  Published<bool> is_marked;       // by a failure, which only Python can look into
  Count weight = 0;                // bytes that count against back-pressure while it has users
  Queue* payer = nullptr;          // while it has users: the first one's queue, and
  Count charge = 0;                // what that was charged
};

// `later` waits for `earlier`. It belongs to `later`, until that is launched or complete.
struct Edge {
  Task* earlier;  // null once that has completed
  Task* later;
  bool is_by_event;  // met when `earlier` is launched, since a stream can wait for the rest
  bool is_met;
  bool is_allocated;  // and not in the room that `later` has for edges
  Links<Edge> of_earlier = {}, of_later = {};
};

// A function that needs no Python. It returns 0, or a code that Python turns into an error.
struct Body {
  Count (*run)(void* argument) = nullptr;
  void* argument = nullptr;  // without `run`: Python's function, only to be fetched in time
  bool is_brief = false;    // it takes less time than to wake a worker, or to pass the GIL on
  bool is_foreign = false;  // a user's, which may call BLAS
};

// Only a task on a stream passes through LAUNCHED: enqueued, and not yet known to be over.
enum Stage : char { WAITING, LAUNCHED, COMPLETED };

struct Task {
  // Set before it is submitted.
  void* owner = nullptr;
  Queue* queue = nullptr;
  Access* accesses = nullptr;
  int access_count = 0;
  int unlinked_count = 0;       // the last accesses, for which the task's `after` stands
  Body body;                    // without one, Python performs it
  Seconds* ready_at = nullptr;  // where to note that moment, for a trace
  bool is_reused = false;       // so nothing is freed when it completes
  char edge_room = 0;           // behind the accesses, which saves allocations and cache misses

  char edges_used = 0;  // of that room
  // A race checker listens to it, or to a task that waits for it. Python completes such a task.
  Published<bool> is_observed;
  Published<Stage> stage;
  Published<bool> is_started;    // past the point where it can be cancelled
  Published<bool> is_cancelled;  // it keeps its place, so that later tasks stay ordered through it
  Published<int> priority;       // never lower than that of a task which waits for it
  Published<int> unmet;          // of its `waits`, and one while it is held
  int watchers = 0;              // threads and coroutines that wait for it
  int heap_place = 0;            // among the ready tasks, from 1; 0 if it is not in their heap
  Published<Count> id;           // 0 until it is submitted
  Count linked_to = 0;           // the id of the last task that came to wait for it
  List<Edge, &Edge::of_later> waits;
  List<Edge, &Edge::of_earlier> waited_by;
  Links<Task> of_queue;  // while it is pending, and then among the graph's `finished`
  Links<Task> in_line;

  // Its linked accesses.
  Access* begin() const { return accesses; }
  Access* end() const { return accesses + access_count - unlinked_count; }

  Edge* edges() const { return reinterpret_cast<Edge*>(accesses + access_count); }

  void prefetch_parts(int edge_count) const {
    prefetch(accesses, (end() - begin()) * sizeof(Access));
    prefetch(edges(), edge_count * sizeof(Edge));
  }

  void prefetch_for_its_turn() const { prefetch(body.argument, 128), prefetch_parts(edges_used); }

  void prefetch_resources() const {
    for (const Access& access : *this) prefetch(access.resource, sizeof(Resource));
  }

  // For a completed one that no other thread can reach.
  void renew(int own_priority) {
    id = 0, stage = WAITING, priority = own_priority, watchers = edges_used = 0;
    is_started = is_observed = false;
  }

  bool runs_before(const Task& other) const {
    return priority != other.priority ? priority > other.priority : id < other.id;
  }
};

// A task's Python object starts a little before the record.
inline void prefetch_owner(const Task* task) {
  constexpr size_t BEFORE = 40, BYTES = 512;
  if (task) prefetch(reinterpret_cast<const char*>(task) - BEFORE, BYTES);
}

using Tasks = List<Task, &Task::of_queue>;

// By priority, and then in the order of submission.
class ReadyTasks {
 public:
  Published<Count> size;

  Task* first() const {
    bool is_in_heap = !heap.empty() && (line.empty() || heap[0]->runs_before(*line.first));
    return is_in_heap ? heap[0] : line.first;
  }

  void add(Task& task) {
    size += 1;
    if (line.empty() || line.last->runs_before(task)) return line.append(task);
    heap.push_back(&task);
    sift_up(task, heap.size() - 1);
  }

  // Returns whether it was here.
  bool remove(Task& task) {
    if (task.heap_place) {
      Task& last = *heap.back();
      heap.pop_back();
      if (&last != &task) sift_up(last, sift_down(last, task.heap_place - 1));
      task.heap_place = 0;
    } else if (line.has(task)) {
      line.remove(task);
    } else {
      return false;
    }
    size -= 1;
    return true;
  }

 private:
  List<Task, &Task::in_line> line;  // most tasks become ready in the order that they run in
  std::vector<Task*> heap;          // the others

  void place(Task& task, size_t index) { heap[index] = &task, task.heap_place = int(index + 1); }

  // Put it in the free place `index`, or above.
  void sift_up(Task& task, size_t index) {
    for (; index && task.runs_before(*heap[(index - 1) / 2]); index = (index - 1) / 2)
      place(*heap[(index - 1) / 2], index);
    place(task, index);
  }

  // Move the free place `index` down to where `task` can stand, and return it.
  size_t sift_down(const Task& task, size_t index) {
    for (size_t child; (child = 2 * index + 1) < heap.size(); index = child) {
      child += child + 1 < heap.size() && heap[child + 1]->runs_before(*heap[child]);
      if (!heap[child]->runs_before(task)) break;
      place(*heap[child], index);
    }
    return index;
  }
};

// A thread that serves a queue: a worker, or a stream device's dispatcher.
struct Server {
  Published<bool> is_idle;    // among the queue's `idle`, until somebody calls it
  bool is_asleep = false;     // then whoever calls it must post to its parker
  bool is_attentive = false;  // it will look at the ready tasks in a moment
  Parker parker;
  Links<Server> links;
};

using Servers = List<Server, &Server::links>;

// One device's pending tasks.
struct Queue {
  Count max_pending = 0, max_bytes = 0;
  void* domain = nullptr;  // tasks with the same one can wait for each other's events

  Tasks tasks;            // oldest first
  Task* scout = nullptr;  // the one of them that a worker fetches into its cache next
  // If any is ready, a server is attentive or none is idle, or the thread that made it ready is
  // about to take it, after a nap at worst.
  ReadyTasks ready;
  std::vector<std::shared_ptr<Offer>> offers;  // chunks of running tasks, oldest first
  Servers idle;
  Count attentive = 0;
  Count busy = 0;          // workers with a task in hand
  bool was_poked = false;  // while no server was idle, so the next `park` returns at once
  Published<Count> pending, pending_bytes, submitted;
  Published<Count> demand;  // watchers and tasks that wait for a completion here
  Published<Count> room_watchers;
  Published<bool> is_retired;  // its threads leave once nothing is pending
  Published<bool> has_failed;  // for good, so that every task is skipped
  Count holders = 1;           // its owner, and the resources that it pays for
  Throttle throttle;

  bool is_over() const { return is_retired && !pending; }
  bool has_room(Count tasks = 1) const {
    return !pending || (pending + tasks <= max_pending && pending_bytes <= max_bytes);
  }

  // Submitters are woken only at half the limits. To wake them for each free place costs too much.
  bool has_room_to_announce() const {
    return room_watchers &&
           (!pending || (2 * pending <= max_pending && 2 * pending_bytes <= max_bytes));
  }
};

}  // namespace core
