#include "kernel/track/phase_smoother.h"

#include "kernel/guard/tile_fit.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int MEMORY_FRAMES = 64;
// Until a frequency offset has been learnt, its turn looks like phase noise.
constexpr int FEWEST_FRAMES = 16;
constexpr double WORTHWHILE = 0.005; // of the residual's power
constexpr double UNUSUAL = 2;        // times the usual noise
constexpr double FADE = 0.05; // of the mean power: the weight of the tile's own phase

// Σ x[i]² and Σ x[i]·x[i + 1], the latter again after each summing of neighbours. The
// k-th is the covariance at a lag of about 2^(k − 1).
template <size_t SCALES>
std::array<std::complex<double>, SCALES> pyramid(spectrum& signal, int count)
{
    std::array<std::complex<double>, SCALES> result{};
    sample* x = signal.data();
    for (size_t k = 0; k < SCALES && count > 1; k++) {
        const auto [re, im] = sums(count - (k > 0), [=, lag = int(k > 0)](int i) {
            const cx product = at(x, i) * at(x, i + lag);
            return std::array{ product.re, product.im };
        });
        result[k] = { re, im };
        count /= k > 0 ? 2 : 1;
        for (int i = 0; k > 0 && i < count; i++)
            x[i] = x[2 * i] + x[2 * i + 1];
    }
    return result;
}

// The mean of `covariance` over lags with this distribution of their size.
template <typename Covariance, typename Beyond>
double mean_over(const Covariance& covariance, Beyond share_beyond)
{
    double sum = 0, left = 1;
    for (size_t k = 0; k < covariance.size(); k++) {
        const double beyond = share_beyond(k ? 0.72 * (1 << k) : 0.5);
        sum += covariance[k] * (left - beyond), left = beyond;
    }
    return sum;
}
} // namespace

void phase_smoother::split(const sample* prediction, const sample* residual, int count)
{
    each(count,
         [=,
          y = d_prediction.data(),
          across = d_across.data(),
          along = d_along.data(),
          power = d_power.data()](int i) {
             const cx e = at(residual, i), predicted = at(prediction, i);
             const cx product = predicted.conj() * e;
             put(y, i, predicted);
             along[i] = product.re, across[i] = product.im, power[i] = predicted.norm();
         });
}

void phase_smoother::measure(const sample* prediction,
                             const sample* residual,
                             const sample* novel,
                             int count)
{
    split(prediction, residual, count);
    const sample* y = d_prediction.data();
    const auto [power, square_re, square_im] = sums(count, [=](int i) {
        const cx square = at(y, i) * at(y, i);
        return std::array{ at(y, i).norm(), square.re, square.im };
    });
    // Under a real-valued tx, a remote signal in quadrature is phase modulation.
    if (!(std::hypot(square_re, square_im) < power / 2))
        return;

    // conj(z)·e = jθ·conj(z)·y, and a remote signal adds nothing to its square.
    const sample* z = novel ? novel : y;
    const float scale = count / std::sqrt(double(power) * energy(z, count) + 1e-60);
    each(count, [=, first = d_first.data(), second = d_second.data()](int i) {
        put(first, i, at(z, i).conj() * at(residual, i) * scale);
        put(second, i, at(z, i).conj() * at(y, i) * scale);
    });
    const auto errors = pyramid<SCALES>(d_first, count),
               pilots = pyramid<SCALES>(d_second, count);
    each(count,
         [=, first = d_first.data(), second = d_second.data(), unit = count / power](
             int i) {
             put(first, i, { d_along[i] * unit, 0 }),
                 put(second, i, { d_power[i] * unit, 0 });
         });
    const auto others = pyramid<SCALES>(d_first, count),
               powers = pyramid<SCALES>(d_second, count);
    std::array<double, SCALES> phase{}, noise{};
    double steady = 0;
    for (int k = 0;
         k < SCALES && std::abs(pilots[k]) > 1e-3 * count && powers[k].real() > 0;
         k++) {
        phase[k] = -(errors[k] / pilots[k]).real();
        steady = phase[k];
        noise[k] = others[k].real() / powers[k].real();
    }
    const double level = others[0].real() / count + 1e-14;

    // Frames count by how little is in them, in both directions: one alone would tilt the
    // comparison.
    const double left = energy(residual, count) / power + 1e-14;
    const double weight = count / (left * left);
    d_frames = std::min(d_frames + 1, MEMORY_FRAMES);
    d_weight = d_weight * (1 - 1.0 / MEMORY_FRAMES) + weight;
    const double share = weight / d_weight;

    const int tested = std::min(d_frames, MEMORY_FRAMES / 2);
    d_usual_noise += (level - d_usual_noise) * share;
    d_variance += (phase[0] - d_variance) * share;
    for (int index = 0; index < WIDTHS; index++) {
        const double w = width(index);
        const auto once = [=](double lag) { return std::exp(-lag / w); };
        const auto twice = [=](double lag) {
            return std::exp(-lag / w) * (1 + lag / w / 2);
        };
        moments& m = d_moments[index];
        const double shared = mean_over(phase, once);
        m.shared += (shared - m.shared) * share;
        // Against each frame's own residual, so that no wild frame hides the others, and
        // without a steady offset.
        const double part = (shared - steady) / left;
        m.part += (part - m.part) / tested;
        m.part_square += (part * part - m.part_square) / tested;
        m.signal += (mean_over(phase, twice) - m.signal) * share;
        m.noise += (mean_over(noise, twice) / level - m.noise) / d_frames;
    }
    const auto [best, factor, gain] = choose(level, 1);
    const moments& m = d_moments[best];
    const double doubt = (m.part_square - m.part * m.part) / std::max(tested - 4.0, 1e-9);
    const bool worthwhile = gain > WORTHWHILE * 2 * level;
    const double chance = std::sqrt((d_on ? PLAUSIBLE : CERTAIN) * std::max(doubt, 0.0));
    d_on = d_frames > FEWEST_FRAMES && m.part > WORTHWHILE + chance && worthwhile;
    d_undecided = !d_on && worthwhile;
}

std::tuple<int, double, double> phase_smoother::choose(double noise,
                                                       double bandwidth) const
{
    std::tuple<int, double, double> best{ 0, 0, 0 };
    for (int index = 0; index < WIDTHS; index++) {
        const moments& m = d_moments[index];
        const double white = 1 / (1 + 4 * width(index)) / 2;
        const double colour = std::max(m.noise, white);
        // What has just come on may be as narrow as tx.
        const double unknown = std::max(noise - UNUSUAL * d_usual_noise, 0.0);
        const double total = std::max(m.signal, 0.0) + colour * (noise - unknown) +
                             std::max(colour, std::min(white / bandwidth, 1.0)) * unknown;
        const double factor = std::clamp(m.shared / total, 0.0, 1.0);
        if (const double gain = factor * (2 * m.shared - factor * total);
            gain > std::get<2>(best))
            best = { index, factor, gain };
    }
    return best;
}

void phase_smoother::remove(const sample* prediction,
                            sample* residual,
                            int count,
                            double bandwidth)
{
    split(prediction, residual, count);
    // Each tile has its own width, since a remote station may key on at any time.
    std::array<float, FRAME / TILE> pole, factor, least, coarse, noise{};
    // A narrow one may lie all across the prediction in one tile, but not in its
    // neighbours.
    const float kept = std::exp(-bandwidth * TILE / ENOUGH_FOR_A_GAIN);
    for (int first = 0, t = 0; first < count; first += TILE, t++) {
        const int length = std::min(TILE, count - first);
        const float power = energy(&d_prediction[first], length) + 1e-30f;
        const auto [along, across] = sums(
            length,
            [a = &d_across[first], b = &d_along[first], unit = length / power](int i) {
                return std::array{ b[i] * unit * (b[i] * unit), a[i] };
            });
        coarse[t] = across / power;
        noise[t] =
            std::max<double>(along / length * (power / length), kept * d_recent_noise);
        least[t] = power / length, d_recent_noise = noise[t];
    }
    for (int t = (count - 1) / TILE, last = t; t >= 0; t--) {
        noise[t] = std::max(noise[t], t < last ? kept * noise[t + 1] : 0);
        const auto [index, strength, gain] =
            choose(noise[t] / least[t] + 1e-14, bandwidth);
        pole[t] = std::exp(-1 / width(index)), factor[t] = strength;
        least[t] *= FADE * (1 + pole[t]) / (1 - pole[t]);
    }

    // Both recursions in one loop, so that neither waits for its own last result.
    running_sums *ahead = d_ahead, *behind = d_behind;
    const auto own = [across = d_across.data(),
                      along = d_along.data(),
                      power = d_power.data()](int i) {
        return running_sums{ across[i], along[i], power[i] };
    };
    running_sums forward{}, backward{};
    for (int i = 0, k = count - 1; i < count; i++, k--) {
        ahead[i] = forward = forward * pole[i / TILE] + own(i);
        behind[k] = backward = backward * pole[k / TILE] + own(k);
    }
    float phases = 0;
    for (int first = 0, t = 0; first < count; first += TILE, t++) {
        const auto [phase, taken, offered] =
            sums(std::min(TILE, count - first),
                 [=,
                  y = d_prediction.data(),
                  across = d_across.data(),
                  along = d_along.data(),
                  power = d_power.data(),
                  smoothed = d_smoothed_along.data(),
                  a = reinterpret_cast<const float*>(ahead),
                  b = reinterpret_cast<const float*>(behind),
                  strength = factor[t],
                  floor = least[t],
                  faded = least[t] * coarse[t]](int n) {
                     const int i = first + n;
                     const auto sum = [=](int k) { return a[4 * i + k] + b[4 * i + k]; };
                     const float scale = strength / (sum(2) - power[i] + floor);
                     const float theta = (sum(0) - across[i] + faded) * scale;
                     put(residual,
                         i,
                         at(residual, i) - at(y, i) * cx{ -theta * theta / 2, theta });
                     // What the same smoothing would take from the other direction.
                     smoothed[i] = (sum(1) - along[i]) * scale;
                     return std::array{ theta,
                                        smoothed[i] * along[i],
                                        along[i] * along[i] / (power[i] + 1e-30f) };
                 });
        phases += phase;
        d_kept[t] = 1 - std::clamp(taken / (offered + 1e-30f), 0.0f, 1.0f) / 2;
    }
    d_mean_phase = phases / count;
}

void phase_smoother::restore_level(sample* residual, int count, bool narrow) const
{
    // A tile of a narrow signal cannot show what share was taken. So as much is added
    // along the prediction as was taken across it, which keeps any signal's level, at
    // some noise.
    if (narrow)
        return each(count,
                    [=, y = d_prediction.data(), along = d_smoothed_along.data()](int i) {
                        put(residual, i, at(residual, i) + at(y, i) * along[i]);
                    });
    for (int first = 0; first < count; first += TILE)
        each(std::min(TILE, count - first),
             [out = residual + first, gain = 1 / d_kept[first / TILE]](int i) {
                 put(out, i, at(out, i) * gain);
             });
}

void phase_smoother::restore_mean(sample* residual, int count) const
{
    each(count, [=, y = d_prediction.data(), turn = cx{ 0, d_mean_phase }](int i) {
        put(residual, i, at(residual, i) + at(y, i) * turn);
    });
}

} // namespace gr::fdsic::kernel
