#include "kernel/sync/burst_fit.h"

#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr int MOST_ROUNDS = 6;

// Gauss-Newton. Each part of the burst counts by how quiet its residual is, and the
// deviations come from how the parts disagree. `shape` gets the delayed burst.
std::optional<burst_timing>
fit(const sample* expected, const sample* rx, int length, double guess, signal& shape)
{
    const int count = std::clamp(length / 32, 4, 16);
    signal slope(length);
    std::vector<double> weights(count, 1), residuals(count);
    double slope_at = HUGE_VAL;
    for (int round = 0;; round++) {
        guess = std::clamp<double>(guess, 2 - LARGEST_FIT, LARGEST_FIT - 2);
        const sample_time shift = sample_time{} + guess;
        resample(expected - shift.whole, shift.fraction, shape.data(), length);
        if (std::abs(guess - slope_at) > 0.1) { // it need only point the way
            resample_slope(expected - shift.whole, shift.fraction, slope.data(), length);
            slope_at = guess;
        }
        const auto rx_shape = centred_parts(shape.data(), rx, length, count);
        const auto rx_slope = centred_parts(slope.data(), rx, length, count);
        const auto slope_shape = centred_parts(shape.data(), slope.data(), length, count);
        const auto sum = [&](auto term) {
            decltype(term(0)) total = 0;
            for (int i = 0; i < count; i++)
                total += weights[i] * term(i);
            return total;
        };
        const double energy = sum([&](int i) { return rx_shape[i].xx; });
        const complex gain = sum([&](int i) { return rx_shape[i].yx; }) / energy;
        // Off centre, a delay looks like a turn of phase; only the rest of it can be
        // told.
        const complex overlap = sum([&](int i) { return slope_shape[i].yx; }) / energy;
        const double steepness =
            sum([&](int i) { return rx_slope[i].xx; }) - std::norm(overlap) * energy;
        const auto gain_error = [&](int i) {
            return rx_shape[i].yx / gain - rx_shape[i].xx;
        };
        const auto delay_error = [&](int i) {
            return (rx_slope[i].yx / gain - std::conj(slope_shape[i].yx) -
                    std::conj(overlap) * gain_error(i))
                       .real() /
                   steepness;
        };
        const double step = std::clamp(
            sum(delay_error), 1 - LARGEST_FIT - guess, LARGEST_FIT - 1 - guess);
        if (!(steepness > 0 && std::isfinite(step)))
            return {};
        // What is left after this step is about its square. The first had no weights.
        const double error = std::abs(step) * std::sqrt(steepness / energy);
        if (error < (round == 0 ? 1e-3 : 0.025) || round == MOST_ROUNDS) {
            const double delay_variance = sum([&](int i) {
                const double share = rx_shape[i].xx / energy;
                return weights[i] * std::pow(delay_error(i) - step * share, 2);
            });
            const double phase_variance = sum([&](int i) {
                return weights[i] * std::pow(gain_error(i).imag() / energy, 2);
            });
            const double middle = sum([&](int i) { return i * rx_shape[i].xx; }) / energy;
            const double spread =
                sum([&](int i) { return std::pow(i - middle, 2) * rx_shape[i].xx; });
            const double turn = sum([&](int i) {
                return (i - middle) * rx_shape[i].xx * std::arg(rx_shape[i].yx / gain);
            });
            add_rotated(slope.data(), step, 0, shape.data(), length);
            return burst_timing{ guess + step,
                                 std::sqrt(delay_variance),
                                 gain * std::exp(-step * overlap),
                                 std::sqrt(phase_variance),
                                 -overlap.imag(),
                                 std::sqrt(steepness / energy),
                                 spread > 0 ? turn / spread * count / length : 0 };
        }
        for (int i = 0; i < count; i++) {
            const moments& m = rx_shape[i];
            residuals[i] =
                m.yy - 2 * (m.yx * std::conj(gain)).real() + std::norm(gain) * m.xx;
        }
        weights = residuals;
        std::nth_element(weights.begin(), weights.begin() + count / 4, weights.end());
        const double quiet =
            std::max(2 * weights[count / 4], 1e-6 * std::norm(gain) * energy);
        for (int i = 0; i < count; i++)
            weights[i] = quiet / std::max(residuals[i], quiet);
        guess += step;
    }
}

// Where a parabola through three samples of the correlation peaks, unless that is no
// news.
double rough_delay(const sample* expected, const sample* rx, int length, double guess)
{
    double heights[3];
    for (int lag = -1; lag <= 1; lag++) {
        const moments m = centred_parts(expected - lag, rx, length, 1)[0];
        heights[lag + 1] = std::abs(m.yx) / std::sqrt(m.xx);
    }
    const double bend = 2 * heights[1] - heights[0] - heights[2];
    const double peak = (heights[2] - heights[0]) / (2 * bend);
    return bend > 0 && std::abs(peak) < 1 && std::abs(peak - guess) > 0.1 ? peak : guess;
}

// x[n] - pole·x[n - 1], for `count` samples from x[1].
signal notched(const sample* x, int count, sample pole)
{
    signal result(count);
    for (int n = 0; n < count; n++)
        result[n] = x[n + 1] - pole * x[n];
    return result;
}
} // namespace

std::optional<burst_timing>
fit_burst(const sample* expected, const sample* rx, int length, double guess)
{
    signal shape(length), rest(rx, rx + length);
    const auto first =
        fit(expected, rx, length, rough_delay(expected, rx, length, guess), shape);
    if (!first)
        return {};
    add_rotated(shape.data(), sample(-first->gain), 0, rest.data(), length);
    // A narrow remote signal predicts itself, so it can be taken out of the measurement.
    const moments m = centred_parts(&rest[0], &rest[1], length - 1, 1)[0];
    if (!(std::norm(m.yx) > 0.5 * m.xx * m.yy))
        return first;
    const sample pole(m.yx / m.xx);
    const signal clean =
        notched(expected - FIT_MARGIN, length + 2 * FIT_MARGIN - 1, pole);
    const auto second = fit(&clean[FIT_MARGIN],
                            notched(rx, length - 1, pole).data(),
                            length - 1,
                            first->delay,
                            shape);
    return second && second->phase_deviation < first->phase_deviation ? second : first;
}

} // namespace gr::fdsic::kernel
