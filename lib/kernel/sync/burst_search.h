// Finds the start of one burst in rx.
#pragma once

#include "kernel/sync/match.h"
#include <optional>

namespace gr::fdsic::kernel {

// The samples beyond a candidate at which a higher peak overrules it.
int burst_guard(int length);

// The first of the `places` in rx at which the whole of `expected` begins. `gain` is the
// one it should have; 0 if unknown.
std::optional<int>
find_burst(const sample* expected, int length, const signal& rx, int places, double gain);

} // namespace gr::fdsic::kernel
