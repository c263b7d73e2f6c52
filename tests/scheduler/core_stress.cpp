// Random tasks on the core alone, from several threads: `core_stress TASKS SUBMITTERS WORKERS
// SEED`.
//
// Every element of a resource counts its writes, in plain memory. A shadow has the counts of a
// serial run, so a task knows what it must find, without the hazard rule. This file plays Python's
// part.

#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>

#include "worker.hpp"

using namespace core;

constexpr int SIDE = 4, GRIDS = 24, MOST_ACCESSES = 3, CHUNKS = 4, MAX_PENDING = 200;
constexpr Seconds STUCK = 10;

void require(bool holds, const char* what) {
  if (!holds) std::fprintf(stderr, "fault: %s\n", what), std::_Exit(1);
}

struct Grid {
  Resource resource;
  Count writes[SIDE][SIDE] = {}, shadow[SIDE][SIDE] = {};
};

template <class Visit>
void for_each_element(const Bounds& box, Visit visit) {
  for (auto row = box.start[0]; row < box.stop[0]; row++)
    for (auto column = box.start[1]; column < box.stop[1]; column++) visit(row, column);
}

Count sum(const Count (&counts)[SIDE][SIDE], const Bounds& box) {
  Count total = 0;
  for_each_element(box, [&](int row, int column) { total += counts[row][column]; });
  return total;
}

std::atomic<Count> jobs_alive{0}, jobs_run{0};

struct Job {
  Task task;
  Access accesses[MOST_ACCESSES + 2];  // only the first writes; those left are room for edges
  Bounds boxes[MOST_ACCESSES];
  Grid* grids[MOST_ACCESSES];
  Count expected[MOST_ACCESSES], parts[CHUNKS] = {}, result = 0;
  bool splits = false;
  std::atomic<int> references{1};
  std::atomic<Parker*> waiter{nullptr};

  Job() { jobs_alive++; }
  ~Job() { jobs_alive--; }

  void check() {
    for (int at = 0; at < task.access_count; at++)
      require(sum(grids[at]->writes, boxes[at]) == expected[at], "a task ran out of order");
  }

  // Under the graph's lock.
  void foresee() {
    for (int at = 0; at < task.access_count; at++) expected[at] = sum(grids[at]->shadow, boxes[at]);
  }

  void count_in(Count (Grid::*counts)[SIDE][SIDE]) {
    if (accesses[0].writes)
      for_each_element(boxes[0], [&](int row, int column) { (grids[0]->*counts)[row][column]++; });
  }
};

Job& job_of(Task& task) { return *static_cast<Job*>(task.owner); }

void release(Job* job) {
  if (job && --job->references == 0) delete job;
}

Count run_job(void* argument) {
  Job& job = *static_cast<Job*>(argument);
  job.check();
  if (job.splits) {
    auto chunk = [](void* parts, Count index) {
      std::this_thread::yield();  // so that helpers come, on few cores too
      static_cast<Count*>(parts)[index] += index + 1;
    };
    run_chunks(chunk, job.parts, CHUNKS);
    for (int at = 0; at < CHUNKS; at++)
      require(job.parts[at] == at + 1, "a chunk did not run once");
  }
  job.check();
  job.count_in(&Grid::writes);
  require(job.result++ == 0, "a task ran twice");
  jobs_run.fetch_add(1, std::memory_order_relaxed);
  return 0;
}

void let_go(Job& job) {
  if (job.task.watchers) job.waiter.load()->post();
  release(&job);
}

void tidy() {
  Task* task = Locked().take_finished();
  while (task) let_go(job_of(*std::exchange(task, task->of_queue.next)));
}

void complete(Task& task, Queue* serving) {
  Locked().complete(task, serving);
  let_go(job_of(task));
}

Activity activity;
std::mutex switching;

void rest() {
  std::lock_guard<std::mutex> guard(switching);
  activity.rest();
}

void work(Queue& queue) {
  Count taken = 0;
  Worker worker(queue, activity, taken);
  auto finish = [&] {
    if (worker.put_down()) rest();
    complete(*worker.task, &queue);
  };
  auto pass_on = [&] {
    Job& job = job_of(*worker.task);
    if (!worker.pass_on()) return false;
    if (!worker.has_set_aside) let_go(job);
    if (!worker.has_next) tidy();
    return true;
  };
  for (Need need = Need::TAKE; need != Need::EXIT;) {
    while (worker.take()) {
      if (!worker.runs_natively && !activity.serves_this_thread()) {
        std::lock_guard<std::mutex> guard(switching);
        activity.begin_switching(false), activity.end_switching();
      }
      run_job(worker.task->owner);
      if (taken % 4 == 0 || !pass_on()) finish();
    }
    need = worker.serve();
    if (need == Need::FINISH) finish();
    if (need != Need::TAKE) tidy(), rest();
  }
}

// A stream that does its work at the launch, and tells of it later and in any order.
void dispatch(Queue& queue, unsigned seed) {
  Server server;
  std::minstd_rand chance(seed);
  std::vector<Task*> in_flight;
  while (!queue.is_over()) {
    if (Task* task = Locked().pop(queue)) {
      Locked().start(*task);
      run_job(task->owner);
      Locked().launched(*task);
      in_flight.push_back(task);
    } else if (!in_flight.empty() && (queue.demand || queue.is_retired || chance() % 2)) {
      std::swap(in_flight[chance() % in_flight.size()], in_flight.back());
      complete(*in_flight.back(), nullptr);
      in_flight.pop_back();
    } else {
      Locked().park(queue, server, in_flight.empty() ? -1 : 20e-6);
    }
  }
}

Grid grids[GRIDS];

Job* draw(std::minstd_rand& chance, Queue& queue) {
  Job* job = new Job;
  Task& task = job->task;
  task.owner = job, task.queue = &queue, task.accesses = job->accesses;
  task.edge_room = chance() % 3;
  task.access_count = 1 + chance() % MOST_ACCESSES;
  task.priority = chance() % 16 ? 0 : chance() % 3;
  for (int at = 0; at < task.access_count; at++) {
    Access& access = job->accesses[at];
    Bounds& box = job->boxes[at] = {2, {0, 0}, {SIDE, SIDE}, {SIDE, SIDE}};
    const int grid = chance() % GRIDS;
    job->grids[at] = &grids[grid];
    access.user = &task, access.resource = &grids[grid].resource;
    access.counts_write = access.writes = at == 0 && chance() % 8;
    if (grid % 2 || chance() % 4 == 0) continue;
    for (int dim : {0, 1}) {
      box.start[dim] = chance() % SIDE;
      box.stop[dim] = box.start[dim] + 1 + chance() % (SIDE - box.start[dim]);
    }
    access.box = &box;
  }
  if (!queue.domain && chance() % 8)
    task.body = {run_job, job, chance() % 2 == 0, chance() % 8 == 0};
  job->splits = !task.body.is_brief && chance() % 64 == 0;
  return job;
}

void wait_for(Job& job, Parker& parker, bool sleeps) {
  job.waiter = &parker;
  if (sleeps && Locked().watch(job.task, 1)) require(parker.sleep(STUCK), "a task never completed");
  for (Seconds end = now() + STUCK; job.task.stage != COMPLETED; std::this_thread::yield())
    require(now() < end, "a task never completed");
  require(job.result == 1, "a completed task has no result");
}

void submit(const std::vector<Queue*>& queues, Count count, unsigned seed, Parker& parker) {
  std::minstd_rand chance(seed);
  Job* last = nullptr;
  while (count--) {
    Queue& queue = *queues[chance() % 16 ? chance() % 2 : 2];
    if (last && (!queue.has_room() || chance() % 512 == 0)) wait_for(*last, parker, chance() % 4);
    if (graph.finished_count >= 32) tidy();
    Job* job = draw(chance, queue);
    Task* after = last && chance() % 16 == 0 ? &last->task : nullptr;
    {
      Locked locked;
      job->foresee();
      const bool has_run =
          job->task.body.is_brief && chance() % 4 == 0 && locked.run_now(job->task);
      job->count_in(&Grid::shadow);
      if (has_run) {
        delete job;
        continue;
      }
      job->references++;
      locked.submit(job->task, &after, after != nullptr, Start::BY_QUEUE);
    }
    release(std::exchange(last, job));
  }
  if (last) wait_for(*last, parker, true);
  release(last);
}

int main(int count, char** arguments) {
  require(count == 5, "the arguments are TASKS SUBMITTERS WORKERS SEED");
  const int submitters = std::atoi(arguments[2]), workers = std::atoi(arguments[3]);
  const Count each = std::atoll(arguments[1]) / submitters;
  const unsigned seed = std::atoi(arguments[4]) * 1000 + 1;
  std::vector<Queue*> queues = {new Queue, new Queue, new Queue};
  for (Queue* queue : queues) queue->max_pending = MAX_PENDING, queue->max_bytes = 1 << 20;
  queues[2]->domain = &queues;
  graph.immediate = new Queue;
  for (Grid& grid : grids) grid.resource.weight = 1000;

  std::vector<std::thread> servers, threads;
  std::vector<Parker> parkers(submitters);
  for (int at = 0; at < std::max(workers, 2); at++)
    servers.emplace_back(work, std::ref(*queues[at % 2]));
  servers.emplace_back(dispatch, std::ref(*queues[2]), seed);
  for (int at = 0; at < submitters; at++)
    threads.emplace_back(submit, std::cref(queues), each, seed + 1 + at, std::ref(parkers[at]));
  for (std::thread& thread : threads) thread.join();
  for (Queue* queue : queues) Locked().retire(*queue);
  for (std::thread& server : servers) server.join();
  tidy();

  require(jobs_run == each * submitters && jobs_alive == 0, "a task was lost");
  require(!activity.running && !activity.is_on, "the activity was left on");
  for (Grid& grid : grids) require(!grid.resource.users, "a resource has users left");
  for (Queue* queue : queues) {
    require(!queue->pending_bytes && !queue->demand && !queue->busy, "a queue's count is not 0");
    require(!queue->attentive && queue->holders == 1, "a queue's count is not 0");
    Locked().let_go(queue);
  }
  std::printf("%lld tasks ran in order\n", Count(jobs_run));
}
