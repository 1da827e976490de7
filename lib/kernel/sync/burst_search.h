// Finds the start of one burst in rx.
#pragma once

#include "kernel/sync/match.h"
#include <cmath>
#include <optional>

namespace gr::fdsic::kernel {

// The samples beyond a candidate at which a higher peak overrules it.
int burst_guard(int length);

struct loud_stretch {
    int at = 0;
    double power = 0;
    double quietest = HUGE_VAL; // the lowest power up to there
};

// The first stretch of rx above `power` that begins from `from` to `places`, and
// otherwise the loudest.
loud_stretch find_loud(const signal& rx, int from, int places, int length, double power);

// The first of the `places` in rx at which the whole of `expected` begins. `gain` is the
// one it should have; 0 if unknown.
std::optional<int>
find_burst(const sample* expected, int length, const signal& rx, int places, double gain);

} // namespace gr::fdsic::kernel
