#include "kernel/sync/burst_steps.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

double step_filter::filter(measured change, double weight)
{
    const double smallest = d_smallest / weight;
    if (std::abs(change.value) > std::max(5 * change.deviation, smallest))
        expect_steps();
    if (d_stepping > 0)
        return d_stepping--, change.value;
    drift += change.value / (1 + 10 * change.deviation / d_smallest);
    return 0;
}

void rate_follower::observe(measured rate)
{
    constexpr double KEPT = 1 - 1.0 / 1024;
    // Bursts may share a bias from the path's error, so only this many count. A rate that
    // they miss does no more harm than their noise.
    constexpr double MOST_BURSTS = 16;
    const double weight = 1 / (rate.deviation * rate.deviation + 1e-24),
                 error = rate.value - d_mean;
    if (!(weight > 0))
        return;
    d_count = KEPT * d_count + 1, d_weight = KEPT * d_weight + weight;
    d_mean += error * weight / d_weight;
    d_scatter = KEPT * d_scatter + weight * error * (rate.value - d_mean);
    // A few may agree by chance, so the variance is at least what their fits state.
    const double variance = std::max(d_count, d_scatter) / d_weight;
    const double nats = d_mean * d_mean * std::min(d_count - 2, MOST_BURSTS) / variance;
    if (d_count > 2)
        d_rate = nats > (d_rate == 0 ? CERTAIN : PLAUSIBLE) ? d_mean : 0;
}

void image_follower::observe(std::complex<double> image, double variance, double phase)
{
    constexpr double KEPT = 0.97;
    d_if_before = KEPT * d_if_before + image * std::polar(1 / variance, 2 * phase);
    d_if_after = KEPT * d_if_after + image / variance;
    d_weight = KEPT * d_weight + 1 / variance;
}

rotation image_follower::rotate_by(double phase) const
{
    const std::complex<double> turn = std::polar(1.0, phase);
    constexpr double CONVINCING = 20; // nats
    if (std::norm(d_if_after) - std::norm(d_if_before) <= CONVINCING * d_weight)
        return { sample(turn), 0 };
    return { sample(turn), sample(d_if_after / d_weight * (turn - std::conj(turn))) };
}

} // namespace gr::fdsic::kernel
