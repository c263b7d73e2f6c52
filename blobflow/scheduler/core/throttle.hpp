// Finds how many workers should run Python tasks at a time, while those are short.
//
// Such a task takes the GIL back at the end of each C call, and sleeps if another thread has it. To
// wake it takes longer than the GIL is held, so beyond some number each further worker slows all of
// them down. That number depends on the tasks and the machine. So now and then the throttle tries a
// limit with fewer or more workers, and keeps the one under which tasks start faster.
#pragma once

#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "sync.hpp"

namespace core {

class Throttle {
 public:
  // A Python task starts, which makes so many workers `busy`.
  template <class Clock>
  void count(Count busy, Clock clock) {
    peak = std::max(peak, busy);
    if (++starts < LAP) return;
    const Seconds time = clock();
    laps[lap_count++] = time - std::exchange(lap_start, time);
    starts = 0;
    if (lap_count == LAPS) judge(pace()), lap_count = peak = 0;
  }

  // Only while tasks go on starting quickly, so a worker that long or blocked ones need soon comes.
  template <class Clock>
  bool holds_back(Count others, Clock clock) const {
    return others >= limit && clock() - lap_start < (starts + GRACE) * SLOWEST_PACE;
  }

 private:
  static constexpr Count NO_LIMIT = std::numeric_limits<int>::max(), FEWEST = 2;
  // A round is LAPS laps of LAP starts. In its first laps, workers still come or go. Its slowest
  // ones may have met a submitter that held the GIL.
  static constexpr int LAP = 32, LAPS = 12, FIRST_LAPS = 2, SLOWEST_LAPS = 2, GRACE = 8;
  static constexpr int LONGEST_REST = 16;  // rounds between two trials
  static constexpr Seconds SLOWEST_PACE = 50e-6;
  static constexpr double MARGIN = 1.05;  // by which fewer workers have to win
  static constexpr double CHANGE = 1.25;  // of the pace, from which the tasks count as other ones

  Count limit = NO_LIMIT, peak = 0;
  int starts = 0, lap_count = 0;
  Seconds lap_start = 0;
  std::array<Seconds, LAPS> laps;

  Count kept_limit = NO_LIMIT;  // `limit` differs from it during a trial
  Seconds kept_pace = 0;
  bool tries_fewer = true;
  int rest = 0, next_rest = 1;

  // The time from one start to the next.
  Seconds pace() {
    const auto first = laps.begin() + FIRST_LAPS, last = laps.end() - SLOWEST_LAPS;
    std::nth_element(first, last, laps.end());
    return std::accumulate(first, last, Seconds(0)) / (LAP * (last - first));
  }

  void judge(Seconds pace) {
    if (limit != kept_limit) {
      const bool has_won = tries_fewer ? pace * MARGIN < kept_pace : pace < kept_pace * MARGIN;
      if (!has_won) return limit = kept_limit, turn_back();
      kept_limit = limit, next_rest = 1;
    } else if (peak >= limit && pace > kept_pace * CHANGE) {
      tries_fewer = false, rest = 0;
    }
    kept_pace = pace;
    if (pace > SLOWEST_PACE) limit = kept_limit = NO_LIMIT;
    else if (rest) rest--;
    else begin_trial();
  }

  void begin_trial() {
    const bool can_shrink = std::min(limit, peak) > FEWEST, can_grow = peak >= limit;
    if (!(tries_fewer ? can_shrink : can_grow)) tries_fewer = !tries_fewer;
    if (tries_fewer && can_shrink) limit = std::min(limit, peak) * 3 / 4;
    else if (can_grow) limit += limit / 3 + 1;
  }

  void turn_back() {
    tries_fewer = !tries_fewer;
    rest = std::exchange(next_rest, std::min(2 * next_rest, LONGEST_REST));
  }
};

}  // namespace core
