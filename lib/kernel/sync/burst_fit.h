// Measures a burst's timing and phase.
#pragma once

#include "kernel/sync/match.h"
#include "kernel/sync/resampler.h"
#include <optional>

namespace gr::fdsic::kernel {

struct measured {
    double value, deviation;
};

struct burst_timing {
    double delay, delay_deviation; // in samples
    std::complex<double> gain;
    double phase_deviation; // in radians, if the delay were known
    double frequency;       // the burst's centre, in radians a sample

    double width; // its RMS bandwidth, likewise
    // How fast rx turns against it, and how fast its delay slides, in each sample.
    measured turn_rate, slide_rate;

    // The best phase to go with another delay.
    double phase_at(double other) const
    {
        return std::arg(gain) + (other - delay) * frequency;
    }
};

// fit_burst() moves a burst by at most this, and reads that much further on each side.
constexpr int LARGEST_FIT = 16, FIT_MARGIN = LARGEST_FIT + RESAMPLER_REACH;

// Least squares for rx[n] = gain·expected(n - delay), starting from `guess`.
std::optional<burst_timing>
fit_burst(const sample* expected, const sample* rx, int length, double guess);

} // namespace gr::fdsic::kernel
