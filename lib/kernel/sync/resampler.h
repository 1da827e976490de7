// Delays a signal by a fraction of a sample.
#pragma once

#include "kernel/sync/vector_loops.h"
#include <cmath>
#include <cstdint>

namespace gr::fdsic::kernel {

// A time in sample periods. A double would lose the fraction within a day at 25 MS/s.
struct sample_time {
    int64_t whole = 0;
    double fraction = 0; // from -0.5 to 0.5

    sample_time operator+(double periods) const
    {
        constexpr double NEGLIGIBLE = 2e-4; // its error is 70 dB down
        const double sum = fraction + (periods - std::round(periods));
        const double rest = sum - std::round(sum);
        return { whole + std::llround(periods) + std::llround(sum),
                 std::abs(rest) < NEGLIGIBLE ? 0 : rest };
    }
    double operator-(sample_time other) const
    {
        return (whole - other.whole) + (fraction - other.fraction);
    }
};

// The samples that are read on each side. The error is 70 dB down to 0.46 of the rate.
constexpr int RESAMPLER_REACH = 32;

// out[n] = in(n - fraction), for a fraction from -0.5 to 0.5.
void resample(const sample* in, double fraction, sample* out, int count);
// Its taps, as real_fir() takes them.
fir_taps resampler_taps(double fraction);
// The derivative of resample() with respect to the fraction.
void resample_slope(const sample* in, double fraction, sample* out, int count);

} // namespace gr::fdsic::kernel
