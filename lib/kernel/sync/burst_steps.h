// Tells what is a burst's own, in timing and in phase, from what the link does all the
// time.
#pragma once

#include "kernel/sync/burst_fit.h"
#include "kernel/sync/tx_timeline.h"
#include <utility>

namespace gr::fdsic::kernel {

// Tells a burst's own step from noise and from the channel's drift. Drift is left to the
// tracker, which a small step would only disturb.
class step_filter
{
public:
    explicit step_filter(double smallest) : d_smallest(smallest) {}

    double drift = 0;
    // Returns how much of `change`, which excludes the drift, to apply. A step leaves an
    // error of `weight` times its size.
    double filter(measured change, double weight = 1);
    bool stepping() const { return d_stepping > 0; }
    void expect_steps() { d_stepping = 16; }

private:
    double d_smallest;
    int d_stepping = 0; // for this many bursts more, each is expected to have its own
};

// A frequency or clock offset, from how rx turns or slides within each burst. What it
// adds up to between bursts is drift, however large.
class rate_follower
{
public:
    void observe(measured rate);
    // Begins again from a rate that a search has found.
    void assume(double rate) { *this = {}, d_rate = rate; }
    // How far the bursts so far put it from rate().
    double doubt() const { return d_count > 0 ? std::abs(d_mean - d_rate) : HUGE_VAL; }
    // In each sample; 0 unless it is certain.
    double rate() const { return d_rate; }
    // Returns the change since the last call.
    double advance(int64_t time)
    {
        return d_rate * (time - std::exchange(d_time, time).value_or(time));
    }

private:
    double d_rate = 0, d_mean = 0;
    double d_count = 0, d_weight = 0, d_scatter = 0; // weighted by 1 / variance
    std::optional<int64_t> d_time;
};

// A phase that arises before the mixer turns the I/Q image the other way, as turning tx
// does. One that arises in the oscillator turns the image along with the signal.
class image_follower
{
public:
    // `image` was heard, with this variance, in a burst at this phase.
    void observe(std::complex<double> image, double variance, double phase);
    // Whether this burst's image is worth measuring.
    bool is_due(bool stepping)
    {
        return ++d_bursts <= 32 || (stepping && d_bursts % 8 == 0);
    }
    rotation rotate_by(double phase) const;

private:
    std::complex<double> d_if_before, d_if_after; // weighted sums
    double d_weight = 0;
    int64_t d_bursts = 0;
};

} // namespace gr::fdsic::kernel
