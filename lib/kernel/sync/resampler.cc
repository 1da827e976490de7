#include "kernel/sync/resampler.h"

#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
static_assert(FIR_TAPS == 2 * RESAMPLER_REACH + 1);
constexpr int STEPS = 256; // a straight line between two of them errs by -100 dB

// A sinc under the window exp(β·(sqrt(1 - u²) - 1)), which is close to Kaiser's.
std::vector<fir_taps> design()
{
    constexpr double BETA = 7.5;
    std::vector<fir_taps> rows(STEPS + 1);
    for (int step = 0; step <= STEPS; step++) {
        for (int k = 0; k < FIR_TAPS; k++) {
            const double t = k - RESAMPLER_REACH + double(step) / STEPS - 0.5;
            const double u = t / (RESAMPLER_REACH + 0.5);
            const double window = std::exp(BETA * (std::sqrt(1 - u * u) - 1));
            rows[step][k] = t == 0 ? 1 : window * std::sin(M_PI * t) / (M_PI * t);
        }
    }
    return rows;
}

template <typename Blend>
fir_taps interpolate(double fraction, Blend blend)
{
    static const std::vector<fir_taps> rows = design();
    const double place = (fraction + 0.5) * STEPS;
    const int step = std::clamp(int(place), 0, STEPS - 1);
    fir_taps taps;
    for (int k = 0; k < FIR_TAPS; k++)
        taps[k] = blend(rows[step][k], rows[step + 1][k], float(place - step));
    return taps;
}
} // namespace

fir_taps resampler_taps(double fraction)
{
    return interpolate(fraction,
                       [](float a, float b, float share) { return a + share * (b - a); });
}

void resample(const sample* in, double fraction, sample* out, int count)
{
    if (fraction == 0)
        std::copy_n(in, count, out);
    else
        real_fir(in - RESAMPLER_REACH, resampler_taps(fraction), out, count);
}

void resample_slope(const sample* in, double fraction, sample* out, int count)
{
    const fir_taps taps =
        interpolate(fraction, [](float a, float b, float) { return (b - a) * STEPS; });
    real_fir(in - RESAMPLER_REACH, taps, out, count);
}

} // namespace gr::fdsic::kernel
