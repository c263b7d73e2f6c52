// A thread that runs a queue's ready tasks. It comes back to Python only for what needs Python.
#pragma once

#include "graph.hpp"
#include "offer.hpp"

namespace core {

// A setting of the process, which Python switches on before a task that may call BLAS runs, and
// off once none does. The graph's lock guards it.
struct Activity {
  Count running = 0;  // such tasks, and other threads that count as one
  Published<bool> is_on;
  Published<bool> is_per_thread;    // each thread has to switch it on for itself
  Published<Count> period;          // how often it was switched on for all
  bool (*is_outdated)() = nullptr;  // whether that is due again

  static inline thread_local Count joined_period = 0;

  bool serves_this_thread() const {
    return is_on && !(is_outdated && is_outdated()) && (!is_per_thread || joined_period == period);
  }

  bool is_needless() const { return is_on && !running; }

  // For Python. Each takes the lock.

  // Returns whether this thread can go on, or else must switch it on first.
  bool enter() {
    Locked locked;
    running++;
    return serves_this_thread();
  }

  void leave() {
    Locked locked;
    running--;
  }

  // Others wait from here until `end_switching`.
  void begin_switching(bool is_for_all) {
    Locked locked;
    joined_period = period += is_for_all || !is_on;
    is_on = false;
  }

  void end_switching() {
    Locked locked;
    is_on = true;
  }

  // Returns whether it has to be switched off now.
  bool rest() {
    Locked locked;
    if (!is_needless()) return false;
    is_on = false;
    return true;
  }
};

// Why `serve` has returned.
enum class Need {
  TAKE,    // the first ready task is Python's
  FINISH,  // the body of the task in hand has run, and Python has to complete it
  CHORES,  // finished tasks, their watchers, room, immediate tasks, or a needless activity
  EXIT,
};

class Worker {
 public:
  Task* task = nullptr;        // in hand
  bool runs_natively = false;  // that one
  Count outcome = 0;           // of its body
  bool has_next = false;       // `pass_on` has taken it, and `take` has yet to say so
  bool has_set_aside = false;  // `pass_on` has left the one before among the graph's `finished`

  static inline thread_local Worker* current = nullptr;

  // On the thread that it stands for.
  Worker(Queue& queue, Activity& activity, Count& taken)
      : queue(queue), activity(activity), taken(taken) {
    current = this;
  }
  Worker(const Worker&) = delete;
  ~Worker() { current = nullptr; }

  Queue& queue;

  // With the GIL. Takes the first ready task, unless that is better run without it.
  bool take() {
    if (std::exchange(has_next, false)) return true;
    Locked locked;
    return take(locked);
  }

  // With the GIL, in the place of `put_down`: it completes the task, and may take the next in the
  // same step. Returns false if the task is still in hand.
  bool pass_on() {
    task->prefetch_resources();
    Locked locked;
    if (task->is_observed || ends_activity()) return false;
    // To let go of one task touches memory that all workers share, so they do it for many at once.
    has_set_aside = queue.busy > 1;
    complete(has_set_aside, locked);
    has_next = !has_chores() && take(locked);
    return true;
  }

  // With the GIL, once the task in hand has had its turn. Returns whether to rest the activity,
  // which must come before the completion: `sync` returns after it.
  bool put_down() {
    Locked locked;
    const bool is_last = ends_activity();
    end();
    return is_last;
  }

  // Without the GIL.
  Need serve() {
    Locked locked;
    for (bool ran_body = false;;) {
      Task* first = queue.ready.first();
      if (queue.busy) prefetch_owner(first);
      if (first && can_run(*first, locked)) {
        ran_body = true;
        if (!run(*first, locked)) return turn_away(Need::FINISH, locked);
        complete(true, locked);
        if (has_chores()) return turn_away(Need::CHORES, locked);
      } else if (first) {
        locked.attend(queue, server, false);
        if (!is_surplus()) return locked.attend(queue, server, true), Need::TAKE;
        if (!help(locked)) nap(locked);
      } else if (!help(locked)) {
        if (queue.is_over()) return turn_away(Need::EXIT, locked);
        if (!wait(std::exchange(ran_body, false), locked)) return Need::CHORES;
      }
    }
  }

 private:
  // About what it costs to fall asleep and be woken.
  static constexpr Seconds MOST_PATIENCE = 50e-6, LEAST_PATIENCE = 2e-6;
  // Whoever calls a worker holds the GIL until its own task starts. To ask sooner is to sleep on
  // it.
  static constexpr Seconds COURTESY = 2e-6;
  // What finished tasks may keep, if no other thread comes to let go of them.
  static constexpr Count MOST_FINISHED = 8192, MOST_FINISHED_BYTES = 4 << 20;

  static constexpr Seconds NAP = 250e-6;  // of a worker that the throttle holds back

  static constexpr Count HORIZON = 256;  // tasks

  Activity& activity;
  Count& taken;
  Server server;
  bool is_active = false;  // the task in hand counts in `activity.running`
  Seconds patience = MOST_PATIENCE;

  bool can_run(const Task& ready, Locked& locked) const {
    return ready.body.run && !ready.is_cancelled && !locked.meets_failure(ready) &&
           (!ready.body.is_foreign || activity.serves_this_thread());
  }

  // For one that is not attentive itself.
  bool is_surplus() const { return queue.throttle.holds_back(queue.busy + queue.attentive, now); }

  // It is not idle meanwhile, or it would be called for each ready task.
  void nap(Locked& locked) {
    locked.unlock();
    std::this_thread::sleep_for(std::chrono::duration<Seconds>(NAP));
    locked.lock();
  }

  bool take(Locked& locked) {
    locked.attend(queue, server, false);
    Task* first = queue.ready.first();
    if (queue.busy) prefetch_owner(first);
    const bool is_native = first && can_run(*first, locked);
    if (!first || (is_native ? !first->body.is_brief : is_surplus())) return false;
    begin(*first, is_native, locked);
    if (is_native) return true;
    queue.throttle.count(queue.busy, now);
    locked.call_for_ready(queue);
    return true;
  }

  void begin(Task& ready, bool is_native, Locked& locked) {
    task = &ready, runs_natively = is_native, outcome = 0;
    queue.ready.remove(ready);
    locked.start(ready);
    look_ahead(ready);
    store_relaxed(taken, taken + 1);
    queue.busy++;
    activity.running += is_active = !is_native || ready.body.is_foreign;
  }

  // Another core has made the tasks. A worker that is alone will run them all, in about that order.
  void look_ahead(const Task& running) const {
    if (queue.busy) return running.prefetch_for_its_turn();
    Task*& scout = queue.scout;
    if (!scout || scout->id < running.id) scout = running.of_queue.next;
    for (int steps = 2; steps-- && scout && scout->id < running.id + HORIZON;) {
      scout->prefetch_for_its_turn();
      prefetch_owner(scout = scout->of_queue.next);
    }
  }

  void end() { queue.busy--, activity.running -= is_active; }

  bool ends_activity() const {
    const bool has_more = queue.pending > 1 && (queue.ready.size || !task->waited_by.empty());
    return !has_more && activity.is_on && activity.running == is_active;
  }

  // Returns whether it can be completed here.
  bool run(Task& ready, Locked& locked) {
    begin(ready, true, locked);
    locked.attend(queue, server, ready.body.is_brief);
    locked.call_for_ready(queue);
    locked.unlock();
    outcome = ready.body.run(ready.body.argument);
    ready.prefetch_resources();
    locked.lock();
    return !outcome && !ready.is_observed && !ends_activity();
  }

  void complete(bool sets_aside, Locked& locked) {
    end();
    const Count idle_bytes = locked.complete(*task, &queue);
    if (!sets_aside) return;
    graph.finished.append(*task);
    graph.finished_count += 1, graph.finished_bytes += task->is_reused ? 0 : idle_bytes;
  }

  // Whether Python has something to do about that completion that should not wait.
  bool has_chores() const {
    return task->watchers || queue.has_room_to_announce() || graph.immediate->ready.size ||
           graph.finished_count >= MOST_FINISHED || graph.finished_bytes >= MOST_FINISHED_BYTES;
  }

  // It may be long before it has the GIL, so others take over.
  Need turn_away(Need need, Locked& locked) {
    locked.attend(queue, server, false);
    locked.call_for_ready(queue);
    return need;
  }

  bool help(Locked& locked) {
    auto found = std::find_if(queue.offers.begin(), queue.offers.end(),
                              [](auto& each) { return each->is_open(); });
    if (found == queue.offers.end()) return false;
    std::shared_ptr<Offer> offer = *found;
    locked.attend(queue, server, false);
    offer->recruit(locked);
    locked.unlock();
    offer->around ? offer->around(offer.get()) : offer->take_chunks();
    locked.lock();
    return true;
  }

  // Until it is called: awake for a moment if work is likely to come, and then asleep. Spinning in
  // vain halves its patience, so that on a busy machine it soon leaves the core to others.
  // Returns false if it has chores to do first.
  bool wait(bool ran_body, Locked& locked) {
    const bool is_hopeful = ran_body || queue.busy;
    const Seconds start = now();
    locked.become_idle(queue, server);
    if (is_hopeful) {
      locked.unlock();
      const bool was_called = spin_until([&] { return !server.is_idle; }, patience);
      if (was_called && !ran_body) spin_until([] { return false; }, COURTESY);
      locked.lock();
    }
    if (server.is_idle) {
      if (graph.finished_count || activity.is_needless())
        return locked.stop_idling(queue, server), false;
      locked.sleep(queue, server);
    }
    if (is_hopeful)
      patience =
          now() - start < MOST_PATIENCE ? MOST_PATIENCE : std::max(patience / 2, LEAST_PATIENCE);
    return true;
  }
};

// Calls `chunk` for each index below `count`. Anywhere but on a worker they simply run in turn.
inline void run_chunks(Chunk chunk, void* argument, Count count) {
  if (count < 2 || !Worker::current) {
    for (Count index = 0; index < count; index++) chunk(argument, index);
    return;
  }
  Offer* offer = open_offer(Worker::current->queue, chunk, argument, count, nullptr);
  offer->take_chunks();
  close_offer(offer);
}

}  // namespace core
