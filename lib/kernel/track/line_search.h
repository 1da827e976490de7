// Finds what turns too fast for a belief to follow: it is a line in the spectrum of rx
// times the signal that carries it. Turns are in radians a sample.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

// `image` holds the windowed samples of conj(tx), turning as they are believed to, and
// `response` takes them to the whitened residual. Returns the turn to add.
std::optional<double> find_turning_image(const evidence& epoch,
                                         const spectrum& image,
                                         const spectrum& response);

// The frequency offset of another station's `tx` in `rx`, beyond the turn that is
// `known`.
std::optional<double> find_carrier_offset(
    const sample* rx, const sample* tx, int count, double bandwidth, double known);

} // namespace gr::fdsic::kernel
