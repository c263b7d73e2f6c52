// The lock, and the ways in which a thread waits.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace core {

using Count = long long;
using Seconds = double;

// On the clock of Python's `time.perf_counter`.
inline Seconds now() {
  return std::chrono::duration<Seconds>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

inline void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Every spin is bounded, since on a busy machine the thread that it waits for may have no core.
// The pauses between its looks double, up to `most_pauses`.
template <class Condition>
bool spin_until(Condition is_met, Seconds patience, int most_pauses = 1) {
  const Seconds end = now() + patience;
  for (int pauses = 1; !is_met(); pauses = std::min(2 * pauses, most_pauses)) {
    if (now() >= end) return false;
    for (int left = pauses; left--;) pause();
  }
  return true;
}

// Changed only under the lock, and read anywhere. A reader also sees all that came before the
// change.
template <class T>
class Published {
 public:
  operator T() const { return value.load(std::memory_order_acquire); }
  T operator=(T changed) {
    value.store(changed, std::memory_order_release);
    return changed;
  }
  T operator+=(T change) { return *this = *this + change; }
  T operator-=(T change) { return *this = *this - change; }

 private:
  std::atomic<T> value{};
};

// For a number in a Python object, which a worker writes without the GIL and any thread may read.
template <class T>
T load_relaxed(const T& place) {
  T value;
  __atomic_load(&place, &value, __ATOMIC_RELAXED);
  return value;
}

template <class T>
void store_relaxed(T& place, T value) {
  __atomic_store(&place, &value, __ATOMIC_RELAXED);
}

// For memory that is about to be written, and that another core has used last. It is assembly since
// GCC drops a loop of nothing but `__builtin_prefetch`, and by default fetches only for reading.
inline void prefetch(const void* start, size_t bytes) {
  for (size_t at = 0; start && at < bytes; at += 64) {
    [[maybe_unused]] const char* line = static_cast<const char*>(start) + at;
#if defined(__x86_64__)
    asm volatile("prefetchw (%0)" : : "r"(line));
#elif defined(__aarch64__)
    asm volatile("prfm pstl1keep, [%0]" : : "r"(line));
#endif
  }
}

// It is held for less time than it takes to fall asleep, so a thread spins for it. If that is in
// vain, the holder has lost its core, and the thread takes naps. So nobody has to be woken.
class Mutex {
 public:
  bool try_lock() { return !is_held.exchange(true, std::memory_order_acquire); }

  // False if this thread had better sleep.
  bool spin() {
    return spin_until([&] { return try_again(); }, PATIENCE, MOST_PAUSES);
  }

  void lock() {
    if (!try_lock()) wait();
  }

  void unlock() { is_held.store(false, std::memory_order_release); }

 private:
  static constexpr Seconds PATIENCE = 20e-6, FIRST_NAP = 10e-6, LONGEST_NAP = 500e-6;
  // A thread that stands back lets the holder take several steps with the graph in its cache.
  static constexpr int MOST_PAUSES = 128;
  std::atomic<bool> is_held{false};

  // It only reads while the lock is held, which leaves the cache line with the holder.
  bool try_again() { return !is_held.load(std::memory_order_relaxed) && try_lock(); }

  [[gnu::noinline]] void wait() {
    if (spin()) return;
    for (Seconds nap = FIRST_NAP; !try_again(); nap = std::min(2 * nap, LONGEST_NAP))
      std::this_thread::sleep_for(std::chrono::duration<Seconds>(nap));
  }
};

// Where one thread sleeps. Each `post` ends one `sleep`, whichever of the two comes first.
class Parker {
 public:
  void post() {
    std::lock_guard<std::mutex> guard(mutex);
    is_posted = true;
    changed.notify_one();  // under the mutex, since the sleeper may destroy this once it has that
  }

  // False if the time ran out. A negative timeout is none.
  bool sleep(Seconds timeout = -1) {
    std::unique_lock<std::mutex> guard(mutex);
    auto was_posted = [&] { return is_posted; };
    if (timeout < 0) changed.wait(guard, was_posted);
    else if (!changed.wait_for(guard, std::chrono::duration<Seconds>(timeout), was_posted))
      return false;
    is_posted = false;
    return true;
  }

 private:
  std::mutex mutex;
  std::condition_variable changed;
  bool is_posted = false;
};

}  // namespace core
