// Turns a radio's time stamps into sample periods.
#pragma once

#include "kernel/sync/resampler.h"
#include <optional>

namespace gr::fdsic::kernel {

// Seconds and their fraction apart: together they exceed a double's precision.
struct time_stamp {
    double seconds, fraction;
};

class device_clock
{
public:
    explicit device_clock(double rate) : d_rate(rate) {}

    double rate() const { return d_rate; }
    void set_rate(double rate) { d_rate = rate; }
    // By the radio, and not merely by the user.
    void tell_rate(double rate) { d_rate = rate, d_rate_is_told = true; }
    bool rate_is_told() const { return d_rate_is_told; }
    bool started() const { return d_origin.has_value(); }

    // From now on, `stamp` is `time`.
    void set(time_stamp stamp, int64_t time) { d_origin = stamp, d_origin_time = time; }

    // Nothing before the clock is set, or for a stamp that is absurdly far from then.
    std::optional<sample_time> time_of(time_stamp stamp) const
    {
        if (!d_origin || !(std::abs(periods(*d_origin, stamp)) < 1e15))
            return {};
        return sample_time{ d_origin_time } +
               (stamp.seconds - d_origin->seconds) * d_rate +
               (stamp.fraction - d_origin->fraction) * d_rate;
    }

    double periods(time_stamp from, time_stamp to) const
    {
        return (to.seconds - from.seconds) * d_rate +
               (to.fraction - from.fraction) * d_rate;
    }

private:
    double d_rate;
    bool d_rate_is_told = false;
    std::optional<time_stamp> d_origin;
    int64_t d_origin_time = 0;
};

} // namespace gr::fdsic::kernel
