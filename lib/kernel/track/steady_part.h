// The part of a channel that holds still: the running mean of its response.
#pragma once

#include "kernel/priors.h"
#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

class steady_part
{
public:
    steady_part(int inputs, double rate_hz)
        : d_mean(BRANCHES_PER_TX * inputs, spectrum(BINS)),
          d_memory(STILL_SECONDS * rate_hz)
    {
    }

    void restart() { d_age = 0; }
    bool has_begun() const { return d_age > 0; }
    // The frame of `count` samples that has just ended.
    void add(const channel& state, int count)
    {
        // The memory grows with a third of the age, so the first errors fade as 1/t³.
        const double share =
            count / std::max<double>(std::min(d_age / 3, d_memory), count);
        d_age += count;
        for (size_t b = 0; b < d_mean.size(); b++) {
            if (is_edge(b))
                d_now = state.still.response()[b];
            else
                state.response(b / BRANCHES_PER_TX, -count / 2.0, d_now);
            add_scaled(d_now, d_mean[b], -1), add_scaled(d_mean[b], d_now, share);
        }
    }
    const responses& mean() const { return d_mean; }

private:
    responses d_mean;
    spectrum d_now;
    double d_memory, d_age = 0; // samples
};

} // namespace gr::fdsic::kernel
