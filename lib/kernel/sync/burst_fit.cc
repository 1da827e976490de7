#include "kernel/sync/burst_fit.h"

#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr int MOST_ROUNDS = 6;

// What one part of a burst says of a quantity.
struct share {
    double pull; // its error there, times the information
    double information;
};

struct estimate {
    measured mean, rate; // the rate is from part to part
};

// A mean and a straight line. The deviations come from how the parts disagree, but are at
// least those of white `noise`.
estimate combine(const std::vector<share>& parts, double noise)
{
    double pull = 0, information = 1e-300, middle = 0;
    for (size_t i = 0; i < parts.size(); i++)
        pull += parts[i].pull, information += parts[i].information,
            middle += i * parts[i].information;
    const double step = pull / information;
    double scatter = 0, tilt = 0, spread = 1e-300;
    for (size_t i = 0; i < parts.size(); i++) {
        const double left = parts[i].pull - step * parts[i].information,
                     place = i - middle / information;
        scatter += left * left, tilt += place * left;
        spread += place * place * parts[i].information;
    }
    const double variance = std::max(scatter / information, noise / 2);
    return { { step, std::sqrt(variance / information) },
             { tilt / spread, std::sqrt(variance / spread) } };
}

// Gauss-Newton. Each part of the burst counts by how quiet its residual is. `shape` gets
// the delayed burst.
std::optional<burst_timing>
fit(const sample* expected, const sample* rx, int length, double guess, signal& shape)
{
    const int count = std::clamp(length / 32, 4, 16);
    signal slope(length);
    std::vector<double> weights(count, 1), residuals(count);
    std::vector<share> delays(count), phases(count);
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
        double energy = 0, steepness = 0, noise = 0;
        complex gain = 0, overlap = 0;
        for (int i = 0; i < count; i++)
            energy += weights[i] * rx_shape[i].xx, gain += weights[i] * rx_shape[i].yx,
                overlap += weights[i] * slope_shape[i].yx;
        gain /= energy, overlap /= energy;
        for (int i = 0; i < count; i++) {
            const moments& m = rx_shape[i];
            const complex gain_error = m.yx / gain - m.xx, both = slope_shape[i].yx;
            // Off centre, a delay looks like a turn of phase; only the rest of it can be
            // told.
            const complex pull =
                rx_slope[i].yx / gain - std::conj(both) - std::conj(overlap) * gain_error;
            const double own = rx_slope[i].xx - 2 * (both * std::conj(overlap)).real() +
                               std::norm(overlap) * m.xx;
            delays[i] = { weights[i] * pull.real(), weights[i] * own };
            phases[i] = { weights[i] * m.xx * std::arg(m.yx / gain), weights[i] * m.xx };
            residuals[i] = m.yy / std::norm(gain) - 2 * (m.yx / gain).real() + m.xx;
            steepness += delays[i].information,
                noise += weights[i] * residuals[i] / length;
        }
        const auto [delay, slide] = combine(delays, noise);
        const double step =
            std::clamp(delay.value, 1 - LARGEST_FIT - guess, LARGEST_FIT - 1 - guess);
        if (!(steepness > 0 && std::isfinite(step)))
            return {};
        // What is left after this step is about its square. The first had no weights.
        const double width = std::sqrt(steepness / energy);
        if (std::abs(step) * width < (round == 0 ? 1e-3 : 0.025) ||
            round == MOST_ROUNDS) {
            const estimate phase = combine(phases, noise);
            const auto in_a_sample = [=](measured rate) {
                return measured{ rate.value * count / length,
                                 rate.deviation * count / length };
            };
            add_rotated(slope.data(), step, 0, shape.data(), length);
            return burst_timing{ guess + step,
                                 delay.deviation,
                                 gain * std::exp(-step * overlap),
                                 phase.mean.deviation,
                                 -overlap.imag(),
                                 width,
                                 in_a_sample(phase.rate),
                                 in_a_sample(slide) };
        }
        weights = residuals;
        std::nth_element(weights.begin(), weights.begin() + count / 4, weights.end());
        const double quiet = std::max(2 * weights[count / 4], 1e-6 * energy);
        for (int i = 0; i < count; i++)
            weights[i] = quiet / std::max(residuals[i], quiet);
        guess += step;
    }
}

// Where a parabola through three samples of the correlation peaks, unless that is no
// news.
double rough_delay(const sample* expected, const sample* rx, int length, double guess)
{
    const int nearest =
        std::lround(std::clamp<double>(guess, 1 - LARGEST_FIT, LARGEST_FIT - 1));
    double heights[3];
    for (int lag = -1; lag <= 1; lag++) {
        const moments m = centred_parts(expected - nearest - lag, rx, length, 1)[0];
        heights[lag + 1] = std::abs(m.yx) / std::sqrt(m.xx);
    }
    const double bend = 2 * heights[1] - heights[0] - heights[2];
    const double peak = (heights[2] - heights[0]) / (2 * bend);
    return bend > 0 && std::abs(peak) < 1 && std::abs(nearest + peak - guess) > 0.1
               ? nearest + peak
               : guess;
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
    if (!second)
        return first;
    // The notch takes most of a narrow burst too, but leaves its edges, which tell the
    // delay.
    burst_timing best =
        second->phase_deviation < first->phase_deviation ? *second : *first;
    const burst_timing& timed =
        second->delay_deviation < first->delay_deviation ? *second : *first;
    best.gain = std::polar(std::abs(best.gain), best.phase_at(timed.delay));
    best.delay = timed.delay, best.delay_deviation = timed.delay_deviation;
    return best;
}

} // namespace gr::fdsic::kernel
