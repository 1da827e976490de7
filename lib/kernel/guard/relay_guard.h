// A relay sends what it has heard, so rx holds the remote signal before tx does. If it
// repeats soon enough, the earliest taps explain that signal. They are learnt with the
// others, which keeps it out of those, but what cannot be causal is given back.
#pragma once

#include "kernel/guard/tile_fit.h"
#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

class relay_guard
{
public:
    // Of the only transmitter. Below 0, the streams say nothing of what is causal.
    void set_delay(int64_t samples) { d_delay = samples, d_judged = 0, d_gap.reset(); }

    // Moves the relayed signal from the prediction to the residual, if it is above
    // `least_share` of all the paths.
    void give_back(const channel& state,
                   const transmitter& tx,
                   double bandwidth,
                   double least_share,
                   const predicted_frame& frame);
    bool spares() const { return d_gap.has_value(); }

private:
    std::optional<int>
    find_gap(const still_taps& still, double bandwidth, double least_share) const;

    std::optional<int> d_gap;
    double d_judged =
        0; // the power of the taps that it was found in, which a solve changes
    int64_t d_delay = -1;
};

} // namespace gr::fdsic::kernel
