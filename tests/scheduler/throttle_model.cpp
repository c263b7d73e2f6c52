// The throttle on a made-up machine and clock, where 16 workers share an endless line of tasks.
//
// Each line of input is a phase: its tasks, and the microseconds between two starts with 1 to 16
// workers. For each, the output has the mean of that time.
#include <iostream>
#include <random>

#include "throttle.hpp"

int main() {
  constexpr int WORKERS = 16, BURST = 2048, NAP = 250;
  core::Throttle throttle;
  std::minstd_rand chance(1);
  double time = 1, paces[WORKERS];
  auto clock = [&] { return time; };
  for (long tasks; std::cin >> tasks;) {
    for (double& pace : paces) std::cin >> pace;
    double total = 0;
    for (long task = 0; task < tasks; task++) {
      int busy = 1;
      while (busy < WORKERS) {
        if (!throttle.holds_back(busy, clock)) busy++;
        else if (paces[busy - 1] < NAP) break;
        else time += NAP * 1e-6, total += NAP;  // the worker is back before the next task starts
      }
      throttle.count(busy, clock);
      total += paces[busy - 1];
      time += paces[busy - 1] * 1e-6 * std::uniform_real_distribution<>(0.2, 1.8)(chance);
      if (task % BURST == 0) time += 3e-3;  // a submitter has the GIL
    }
    std::cout << total / tasks << "\n";
  }
}
