// When automatic calibration windows fall, and when their filters take effect.
#pragma once

#include <algorithm>
#include <cstdint>
#include <gnuradio/fdsic/settings.h>
#include <limits>

namespace gr::fdsic::kernel {

constexpr int64_t NEVER = std::numeric_limits<int64_t>::max();

struct planned_window {
    int64_t start, length;
    int64_t due; // the first sample that its filter applies to
};

// With `warm_up`, short windows come first, back to back, so that cancellation starts
// early; then full ones at growing gaps, up to the period. Each filter is due before the
// next window starts, so one request is in flight at a time.
class refresh_schedule
{
public:
    // A `period` of 0 ends the schedule after its first full window.
    explicit refresh_schedule(const settings& given)
        : d_full(given.automatic_length ? given.automatic_length : given.length),
          d_period(given.period),
          d_shortest(SHORTEST * given.tx_channels),
          d_warm_up(given.warm_up),
          d_on_request(given.on_request)
    {
    }

    int64_t next_start() const { return d_start; }

    void restart(int64_t start, bool requested = false)
    {
        if (d_on_request && !requested)
            return;
        d_start = start;
        d_length = d_warm_up ? std::min(d_shortest, d_full) : d_full;
        d_gap = d_warm_up ? d_full : d_period;
    }

    // The filter is as good as it will get, so nothing but the period calls for a window.
    void relax(int64_t now)
    {
        if (d_period == 0)
            return;
        d_start = now + d_period;
        d_length = d_full;
        d_gap = d_period;
    }

    planned_window take(int64_t start)
    {
        const int64_t length = d_length, end = start + length;
        if (length < d_full) {
            d_start = end;
            d_length = std::min(GROWTH * length, d_full);
            return { start, length, end };
        }
        if (d_period == 0) {
            d_start = NEVER;
            return { start, length, end };
        }
        const int64_t gap = std::min(d_gap, d_period - length);
        d_start = end + gap;
        d_gap = std::min(GROWTH * d_gap, d_period);
        // Time to compute, so that the stream need not wait, but little to go stale in.
        return { start,
                 length,
                 end + std::min(gap / 2, std::max(d_period / 32, length)) };
    }

private:
    static constexpr int64_t SHORTEST = 512, GROWTH = 4;

    int64_t d_full, d_period, d_shortest;
    bool d_warm_up, d_on_request;
    int64_t d_start = NEVER, d_length = 0, d_gap = 0;
};

} // namespace gr::fdsic::kernel
