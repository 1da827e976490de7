#include "kernel/sync/burst_search.h"

#include "kernel/sync/transform.h"
#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

// Chance passes this with a probability of e^-25 at each place.
constexpr double SIGNIFICANT = 25;
// Another station's pilots explain less of its frame than FAINTEST. Only the burst itself
// explains EVIDENT.
constexpr double FAINTEST = 0.02, PLAUSIBLE = 0.05, EVIDENT = 0.4;

// False if some part is plainly missing, as after a preamble that another burst shares.
bool is_whole(const sample* expected, const sample* rx, int length, double colour)
{
    const auto parts =
        centred_parts(expected, rx, length, std::clamp(length / 32, 2, 16));
    complex cross = 0;
    double energy = 0;
    for (const moments& m : parts)
        cross += m.yx, energy += m.xx;
    const complex gain = cross / energy;
    // Half the parts are pooled too, since under a loud remote signal one shows little.
    double missing = 0, variance = 0;
    for (size_t i = parts.size(); i-- > 0;) {
        const moments& m = parts[i];
        if (!(m.xx > 0))
            continue;
        const double lack = m.xx / 2 - (m.yx / gain).real();
        const double noise = colour * (m.yy - std::norm(m.yx) / m.xx) / m.count * m.xx /
                             (2 * std::norm(gain));
        missing += lack, variance += noise;
        const bool alone = lack > 0 && m.xx > energy / (4 * parts.size()) &&
                           std::pow(lack + m.xx / 2, 2) > 16 * noise;
        const double excess = (m.yx / gain).real() - m.xx;
        const bool stands_out = excess > m.xx && excess * excess > 25 * noise &&
                                m.xx > energy / (4 * parts.size());
        if (alone || stands_out ||
            (i == parts.size() / 2 && missing > 0.5 * std::sqrt(variance)))
            return false;
    }
    return true;
}
} // namespace

int burst_guard(int length) { return std::clamp(length / 4, 16, 512); }

std::optional<int>
find_burst(const sample* expected, int length, const signal& rx, int places, double gain)
{
    signal pattern(expected, expected + length);
    centre(pattern);
    const double pattern_energy = energy(pattern.data(), length);
    if (!(pattern_energy > 0))
        return {};
    const float scale = 1 / std::sqrt(pattern_energy);
    for (sample& s : pattern)
        s *= scale;
    const int size = transform_size(rx.size()), lags = rx.size() - length + 1;
    const spectrum sums = cross_correlate(forward_fft(rx.data(), rx.size(), size),
                                          forward_fft(pattern.data(), length, size));
    std::vector<double> running(rx.size() + 1);
    for (size_t i = 0; i < rx.size(); i++)
        running[i + 1] = running[i] + std::norm(rx[i]);
    std::vector<float> score(lags);
    const double rounding = 1e-9 * running.back() + 1e-36;
    for (int k = 0; k < lags; k++)
        score[k] =
            std::norm(sums[k]) / float(running[k + length] - running[k] + rounding);
    double chance = 0;
    for (int k = 0; k < lags; k += 4)
        chance += score[k] * 4 / lags;

    const double threshold = std::clamp(SIGNIFICANT * chance, FAINTEST, EVIDENT);
    const int guard = burst_guard(length);
    for (int k = 0; k < std::min(places, lags); k++) {
        if (score[k] < threshold || (k + 1 < lags && score[k + 1] > score[k]))
            continue;
        const auto near = score.begin() + k;
        const float rival = *std::max_element(near - std::min(k, guard),
                                              near + std::min(guard, lags - k));
        if (score[k] < 0.999 * rival)
            continue;
        // Halfway between two samples, a burst shows as little as 0.64 of its gain.
        const double ratio = std::abs(sums[k]) * scale / gain;
        const bool likely =
            score[k] > EVIDENT ||
            (gain == 0 ? score[k] > PLAUSIBLE : ratio > 0.5 && ratio < 1.6);
        if (likely &&
            is_whole(pattern.data(), &rx[k], length, std::max(chance * length, 1.0)))
            return k;
    }
    return {};
}

} // namespace gr::fdsic::kernel
