// The pending tasks of the process, and their life:
//
//   submit ─▶ ready ─▶ start ─▶ launched ─▶ complete
//                               (streams)
//
// There is one lock, and a `Locked` holds it: each of its methods is one step on the graph. No step
// runs Python or waits for anything. So the lock can be taken with the GIL or without it, and
// neither Ctrl-C nor `fork` meets half a step.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "records.hpp"

namespace core {

struct Graph {
  Mutex mutex;
  Published<Count> last_id;
  Published<Count> marked;  // resources; nearly always there are none to look for
  // It has no servers: whichever thread makes one of its tasks ready runs it.
  Queue* immediate = nullptr;
  // Completed without Python, which has yet to let go of their owners.
  Tasks finished;
  Published<Count> finished_count;
  Count finished_bytes = 0;
  // Called under the lock for each owner that a query hands out, since it may complete right after.
  void (*retain)(void* owner) = nullptr;

  std::vector<Task*> unvisited;  // lent to each walk
};

// Never destroyed, since workers may run while the process ends.
inline Graph& graph = *new Graph;

inline void guard_against_fork() {
  auto unlock = [] { graph.mutex.unlock(); };
  pthread_atfork([] { graph.mutex.lock(); }, unlock, unlock);
}

using Owners = std::vector<void*>;

// What becomes of a task that is ready when it is submitted.
enum class Start {
  BY_QUEUE,   // it joins the ready tasks
  BY_CALLER,  // the caller sees to it
  HELD,       // it is not ready before `lift`
};

class Locked {
 public:
  Locked() { lock(); }
  Locked(const Locked&) = delete;
  ~Locked() {
    if (is_locked) unlock();
  }

  void lock() { graph.mutex.lock(), is_locked = true; }

  // Sleepers are woken only now, since that takes a system call.
  void unlock() {
    is_locked = false;
    graph.mutex.unlock();
    while (Server* server = to_wake.pop()) server->parker.post();
  }

  // A task's life.

  // Give it its place in the order. Returns whether it is ready.
  bool submit(Task& task, Task* const* after, Count after_count, Start start) {
    Queue& queue = *task.queue;
    task.id = graph.last_id += 1;
    task.unmet = 1;
    queue.tasks.append(task);
    queue.pending += 1, queue.submitted += 1;
    for_each_cause(task, after, after_count, [&](Task& earlier) { link(task, earlier); });
    for (Access& access : task) enter(access, queue);
    return start != Start::HELD && lift(task, start);
  }

  // Task `at` follows those that `parents` lists from `starts[at]` to `starts[at + 1]`.
  void submit_all(Task* const* tasks, int first, int stop, const int* starts, const int* parents) {
    std::vector<Task*> after;
    for (int at = first; at < stop; at++) {
      after.clear();
      for (int edge = starts[at]; edge < starts[at + 1]; edge++)
        after.push_back(tasks[parents[edge]]);
      submit(*tasks[at], after.data(), after.size(), Start::BY_QUEUE);
    }
  }

  bool lift(Task& task, Start start) {
    if (!meet_one(task)) return false;
    if (start == Start::BY_QUEUE) make_ready(task);
    return true;
  }

  // `serving` is the queue that this thread turns to next, so a chain stays on one worker.
  void make_ready(Task& task, Queue* serving = nullptr) {
    task.queue->ready.add(task);
    if (task.queue != serving) call_for_ready(*task.queue);
  }

  Task* pop(Queue& queue) {
    Task* task = queue.ready.first();
    if (task) queue.ready.remove(*task);
    return task;
  }

  void start(Task& task) { task.is_started = true; }

  // `publish` says why, before anybody can see that it is cancelled.
  bool cancel(Task& task, void (*publish)(void* owner, void* reason), void* reason) {
    if (task.is_started) return false;
    publish(task.owner, reason);
    return task.is_cancelled = true;
  }

  // For a ready task that cannot start after all: it is ready again once `earlier` has completed.
  void postpone(Task& task, Task& earlier) {
    task.unmet = 1;
    if (earlier.stage != COMPLETED) add_edge(task, earlier, false);
    lift(task, Start::BY_QUEUE);
  }

  // It is on its stream, with an event behind it.
  void launched(Task& task) {
    task.stage = LAUNCHED;
    drop_waits(task);
    for (Edge& edge : task.waited_by)
      if (edge.is_by_event) meet(edge, nullptr);
  }

  // Returns the weight of the resources that have no users now.
  Count complete(Task& task, Queue* serving) {
    Queue& queue = *task.queue;
    Count idle_bytes = 0;
    for (Access& access : task) idle_bytes += leave(access);
    drop_waits(task);
    if (queue.scout == &task) queue.scout = nullptr;
    queue.tasks.remove(task);
    queue.pending -= 1, queue.demand -= task.watchers;
    task.stage = COMPLETED;
    while (Edge* edge = task.waited_by.pop()) {
      queue.demand -= !edge->is_by_event;
      edge->earlier = nullptr;
      meet(*edge, serving);
    }
    if (queue.is_over()) call_all(queue);
    return idle_bytes;
  }

  // Submits and runs a brief body at once, if nothing is in its way. No other thread can meet it.
  bool run_now(Task& task) {
    Queue& queue = *task.queue;
    if (!is_ready(task, nullptr, 0) || meets_failure(task)) return false;
    if (task.body.run(task.body.argument)) return false;
    for (Access& access : task) count_write(access);
    graph.last_id += 1, queue.submitted += 1;
    return true;
  }

  // Returns whether it was submitted, which it is only if it would be ready. It is held then.
  bool submit_if_ready(Task& task, Task* const* after, Count after_count) {
    if (!is_ready(task, after, after_count)) return false;
    submit(task, after, after_count, Start::HELD);
    return true;
  }

  // The first of `count` ids that no task will have.
  Count reserve_ids(Count count) { return (graph.last_id += count) - count + 1; }

  Task* take_finished() {
    graph.finished_count = graph.finished_bytes = 0;
    return std::exchange(graph.finished, {}).first;
  }

  // Resources.

  void set_marked(Resource& resource, bool is_marked) {
    graph.marked += is_marked - resource.is_marked;
    resource.is_marked = is_marked;
  }

  bool meets_failure(const Task& task) const {
    auto is_marked = [](const Access& access) -> bool { return access.resource->is_marked; };
    Access* const last = task.accesses + task.access_count;  // the unlinked ones too
    return task.queue->has_failed || (graph.marked && std::any_of(task.accesses, last, is_marked));
  }

  void overlap(Resource& one, Resource& other) {
    one.aliases.push_back(&other), other.aliases.push_back(&one);
  }

  // Before it is destroyed.
  void forget(Resource& resource) {
    set_marked(resource, false);
    for (Resource* alias : resource.aliases) {
      auto& theirs = alias->aliases;
      theirs.erase(std::find(theirs.begin(), theirs.end(), &resource));
    }
  }

  // Watchers and servers.

  // False if it has completed.
  bool watch(Task& task, int change) {
    if (task.stage == COMPLETED) return false;
    task.watchers += change;
    add_demand(*task.queue, change);
    return true;
  }

  void watch_room(Queue& queue, Count change) {
    queue.room_watchers += change;
    add_demand(queue, change);
  }

  // A dispatcher looks for completions more often while anybody waits for one.
  void add_demand(Queue& queue, Count change) {
    if ((queue.demand += change) == change && change > 0 && queue.domain) poke(queue);
  }

  void poke(Queue& queue) { queue.was_poked |= !call_one(queue); }

  // A dispatcher's sleep. Any ready task ends it, as does `poke`.
  void park(Queue& queue, Server& server, Seconds timeout) {
    if (std::exchange(queue.was_poked, false) || queue.ready.size || queue.is_over()) return;
    become_idle(queue, server);
    sleep(queue, server, timeout);
    attend(queue, server, false);
  }

  void become_idle(Queue& queue, Server& server) {
    attend(queue, server, false);
    queue.idle.append(server), server.is_idle = true;
  }

  void stop_idling(Queue& queue, Server& server) {
    queue.idle.remove(server), server.is_idle = false;
  }

  // For an idle server. It is no longer idle afterwards.
  void sleep(Queue& queue, Server& server, Seconds timeout = -1) {
    server.is_asleep = true;
    unlock();
    bool was_posted = server.parker.sleep(timeout);
    lock();
    if (server.is_idle) stop_idling(queue, server);
    else if (!was_posted) unlock(), server.parker.sleep(), lock();  // called just after the timeout
    server.is_asleep = false;
  }

  void attend(Queue& queue, Server& server, bool is_attentive) {
    queue.attentive += is_attentive - server.is_attentive;
    server.is_attentive = is_attentive;
  }

  // The one that became idle last, which may still be awake.
  bool call_one(Queue& queue) {
    Server* server = queue.idle.last;
    if (!server) return false;
    stop_idling(queue, *server);
    attend(queue, *server, true);
    if (server->is_asleep) to_wake.append(*server);
    return true;
  }

  // Each server that is called calls more in its turn, so that no thread pays for waking them all.
  static constexpr int FAN_OUT = 2;

  void call_for_ready(Queue& queue) {
    if (queue.idle.empty() || !queue.ready.size) return;
    const Count wanted = queue.ready.first()->body.is_brief ? 1 : Count(queue.ready.size);
    for (int called = 0; called < FAN_OUT && queue.attentive < wanted; called++) call_one(queue);
  }

  void retire(Queue& queue) {
    queue.is_retired = true;
    call_all(queue);
  }

  // In a forked child, which has none of its threads.
  void forget_servers(Queue& queue) { queue.idle = {}; }

  void let_go(Queue* queue) {
    if (--queue->holders == 0) delete queue;
  }

  // Queries, whose results may repeat an owner.

  // With `writes`, the tasks that all other users of the box come before. Otherwise its writers.
  void users_of(Resource& resource, const Bounds* box, bool writes, Owners& found) {
    resource.frontier.look(box, writes,
                           [&](void* user) { hand_out(*static_cast<Task*>(user), found); });
  }

  bool is_written(Resource& resource, const Bounds* box) {
    return resource.frontier.is_written(box);
  }

  // What a task would wait for if it were submitted now.
  void blockers_of(Task& task, Task* const* after, Count after_count, Owners& found) {
    for_each_cause(task, after, after_count, [&](Task& earlier) { hand_out(earlier, found); });
  }

  // The pending tasks that it was linked behind, in that order.
  void causes_of(Task& task, Owners& found) {
    for (Edge& edge : task.waits)
      if (edge.earlier) hand_out(*edge.earlier, found);
  }

  // Those that it holds back until it is launched, or else until it completes.
  void dependents_of(Task& task, bool by_event, Owners& found) {
    for (Edge& edge : task.waited_by)
      if (!edge.is_met && edge.is_by_event == by_event) hand_out(*edge.later, found);
  }

  void pending_on(Queue& queue, Owners& found) {
    for (Task& task : queue.tasks) hand_out(task, found);
  }

  void newest_up_to(Queue& queue, Count id, Owners& found) {
    Task* task = queue.tasks.last;
    while (task && task->id > id) task = task->of_queue.previous;
    if (task) hand_out(*task, found);
  }

 private:
  bool is_locked = false;
  Servers to_wake;

  void hand_out(Task& task, Owners& found) {
    graph.retain(task.owner), found.push_back(task.owner);
  }

  void call_all(Queue& queue) {
    while (call_one(queue)) continue;
  }

  // A task is not entered in the aliases of its resources: their later tasks look here in turn.
  template <class Visit>
  void for_each_cause(Task& task, Task* const* after, Count after_count, Visit visit) {
    auto follow = [&](void* user) { visit(*static_cast<Task*>(user)); };
    for (Count at = 0; at < after_count; at++)
      if (after[at]->stage != COMPLETED) visit(*after[at]);
    for (Access& access : task) {
      access.resource->frontier.look(access.box, access.writes, follow);
      for (Resource* alias : access.resource->aliases)
        alias->frontier.look(nullptr, access.writes, follow);
    }
  }

  bool is_ready(Task& task, Task* const* after, Count after_count) {
    bool is_free = true;
    for_each_cause(task, after, after_count, [&](Task&) { is_free = false; });
    return is_free;
  }

  void count_write(Access& access) {
    if (!access.counts_write) return;
    access.resource->version += 1;
    for (Resource* alias : access.resource->aliases) alias->version += 1;
  }

  void enter(Access& access, Queue& queue) {
    Resource& resource = *access.resource;
    resource.frontier.enter(access);
    count_write(access);
    if ((resource.users += 1) > 1) return;
    // Capped, or one large resource in constant use would shut out every other task.
    resource.charge = std::min(resource.weight, queue.max_bytes / 8 + 1);
    resource.payer = &queue;
    queue.pending_bytes += resource.charge, queue.holders++;
  }

  Count leave(Access& access) {
    Resource& resource = *access.resource;
    resource.frontier.leave(access);
    if (resource.users -= 1) return 0;
    resource.payer->pending_bytes -= resource.charge;
    let_go(resource.payer);
    return resource.weight;
  }

  void link(Task& task, Task& earlier) {
    if (std::exchange(earlier.linked_to, task.id) == task.id) return;
    add_edge(task, earlier, task.queue->domain && task.queue->domain == earlier.queue->domain);
  }

  void add_edge(Task& task, Task& earlier, bool is_by_event) {
    const bool is_allocated = task.edges_used == task.edge_room;
    void* place = is_allocated ? operator new(sizeof(Edge)) : task.edges() + task.edges_used++;
    const bool is_met = is_by_event && earlier.stage == LAUNCHED;
    Edge* edge = new (place) Edge{&earlier, &task, is_by_event, is_met, is_allocated};
    task.waits.append(*edge), earlier.waited_by.append(*edge);
    task.unmet += !edge->is_met;
    if (!is_by_event) add_demand(*earlier.queue, 1);
    if (task.is_observed) earlier.is_observed = true;
    if (earlier.priority < task.priority) pass_on(task.priority, earlier);
  }

  void drop_waits(Task& task) {
    while (Edge* edge = task.waits.pop()) {
      if (edge->earlier) edge->earlier->waited_by.remove(*edge);
      if (edge->is_allocated) delete edge;
    }
  }

  void meet(Edge& edge, Queue* serving) {
    if (!std::exchange(edge.is_met, true) && meet_one(*edge.later))
      make_ready(*edge.later, serving);
  }

  bool meet_one(Task& task) {
    if (task.unmet -= 1) return false;
    if (task.ready_at) store_relaxed(*task.ready_at, now());
    return true;
  }

  // A task lends its priority to all that it waits for, or they would keep it waiting.
  void pass_on(int priority, Task& first) {
    for (graph.unvisited.assign(1, &first); !graph.unvisited.empty();) {
      Task& task = *graph.unvisited.back();
      graph.unvisited.pop_back();
      if (task.priority >= priority) continue;
      const bool was_ready = task.queue->ready.remove(task);
      task.priority = priority;
      if (was_ready) task.queue->ready.add(task);
      for (Edge& edge : task.waits)
        if (edge.earlier) graph.unvisited.push_back(edge.earlier);
    }
  }
};

}  // namespace core
