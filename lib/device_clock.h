// Turns UHD's time tags into sample periods since rx's first sample.
#pragma once

#include "messages.h"
#include <cmath>
#include <optional>

namespace gr::fdsic {

class device_clock
{
public:
    explicit device_clock(double rate) : d_rate(rate) {}

    double rate() const { return d_rate; }
    bool started() const { return d_origin.has_value(); }

    // Nothing for a malformed stamp, or before rx has given one.
    std::optional<int64_t> periods(const pmt::pmt_t& stamp) const
    {
        const auto t = parse(stamp);
        if (!t || !d_origin)
            return {};
        // Seconds and fractions apart: together they exceed a double's precision.
        const double since = (t->seconds - d_origin->seconds) * d_rate +
                             (t->fraction - d_origin->fraction) * d_rate;
        if (!(std::abs(since) < 1e15))
            return {};
        return d_origin_periods + std::llround(since);
    }

    // Returns how many samples were lost before the one expected at time `expected`.
    int64_t
    observe_rx(const pmt::pmt_t& stamp, std::optional<double> rate, int64_t expected)
    {
        const auto actual = periods(stamp);
        const bool same_rate = !rate || *rate == d_rate;
        if (actual && same_rate && *actual >= expected &&
            *actual - expected < LONGEST_LOSS_SECONDS * d_rate)
            return *actual - expected;
        // The first stamp, a new rate, or a clock that was set.
        if (const auto t = parse(stamp)) {
            d_origin = t;
            d_origin_periods = expected;
            d_rate = rate.value_or(d_rate);
        }
        return 0;
    }

private:
    static constexpr double LONGEST_LOSS_SECONDS = 60;

    struct instant {
        double seconds, fraction;
    };

    static std::optional<instant> parse(const pmt::pmt_t& stamp)
    {
        if (!pmt::is_tuple(stamp) || pmt::length(stamp) != 2)
            return {};
        const pmt::pmt_t seconds = pmt::tuple_ref(stamp, 0),
                         fraction = pmt::tuple_ref(stamp, 1);
        if (!(pmt::is_uint64(seconds) || pmt::is_integer(seconds)) ||
            !pmt::is_real(fraction))
            return {};
        return instant{ double(to_integer(seconds)), pmt::to_double(fraction) };
    }

    double d_rate;
    std::optional<instant> d_origin;
    int64_t d_origin_periods = 0;
};

} // namespace gr::fdsic
