// A relay sends what it has heard, so rx holds the remote signal before tx does. If it
// repeats soon enough, the earliest taps explain that signal. They are learnt with the
// others, which keeps it out of those, but what cannot be causal is given back.
#pragma once

#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

class relay_guard
{
public:
    // Of the only transmitter. Below 0, the streams say nothing of what is causal.
    void set_delay(int64_t samples) { d_delay = samples; }

    // Adds the relayed signal to `out`, if it is above `least_share` of all the paths.
    void give_back(const channel& state,
                   const transmitter& tx,
                   int count,
                   double bandwidth,
                   double least_share,
                   sample* out);
    bool spares() const { return d_spares; }

private:
    int64_t d_delay = -1;
    bool d_spares = false;
};

} // namespace gr::fdsic::kernel
