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

// A burst that stands well clear of everything else shows in its first few samples, which
// spares the transforms.
std::optional<int>
find_by_head(const sample* expected, int length, const signal& rx, int from, int places)
{
    constexpr int HEAD = FIR_TAPS, NEAR = 192;
    const int lags = std::min<int>(NEAR + HEAD, rx.size() - length - from);
    signal head(expected, expected + HEAD), sums(lags);
    const float scale = 1 / std::sqrt(sum_of_squares(head.data(), HEAD));
    for (sample& s : head)
        s = std::conj(s) * scale;
    complex_fir(&rx[from], head.data(), sums.data(), lags);
    const auto weaker = [](sample a, sample b) { return std::norm(a) < std::norm(b); };
    const int k =
        from + (std::max_element(sums.begin(), sums.end(), weaker) - sums.begin());
    if (k == 0 || k >= std::min(from + NEAR, places))
        return {};
    const auto coherence = [&](int at) {
        const moments m = centred_parts(expected, &rx[at], length, 1)[0];
        return std::norm(m.yx) / (m.xx * m.yy);
    };
    // If the head repeats, or rx matched it earlier, the peak could be the wrong one.
    const auto rival = std::find_if(sums.begin(), sums.end(), [&](sample s) {
        return std::norm(s) > 0.8 * std::norm(sums[k - from]);
    });
    const double here = coherence(k);
    if (rival < sums.begin() + (k - from - 1) || !(here > EVIDENT) ||
        here < coherence(k - 1) || here < coherence(k + 1) ||
        !is_whole(expected, &rx[k], length, 2))
        return {};
    return k;
}

std::optional<int>
scan(const sample* expected, int length, const signal& rx, int places, double gain)
{
    signal pattern(expected, expected + length);
    centre(pattern);
    const double pattern_energy = sum_of_squares(pattern.data(), length);
    if (!(pattern_energy > 0))
        return {};
    const float scale = 1 / std::sqrt(pattern_energy);
    for (sample& s : pattern)
        s *= scale;
    const int size = transform_size(rx.size()), lags = rx.size() - length + 1;
    const spectrum pattern_bins = forward_fft(pattern.data(), length, size);
    const spectrum sums =
        cross_correlate(forward_fft(rx.data(), rx.size(), size), pattern_bins);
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

    // A narrow burst has few independent samples, and so resembles other parts of itself.
    double self = 0;
    for (const sample bin : pattern_bins)
        self += std::pow(std::norm(bin), 2);
    self /= double(size) * length;
    const double threshold = std::max(std::clamp(SIGNIFICANT * chance, FAINTEST, EVIDENT),
                                      std::min(-std::expm1(-8 * self), 0.85));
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
            (score[k] > EVIDENT || !is_patchy(pattern.data(), &rx[k], length)) &&
            is_whole(pattern.data(), &rx[k], length, std::max(chance * length, 1.0)))
            return k;
    }
    return {};
}

} // namespace

int burst_guard(int length) { return std::clamp(length / 4, 16, 512); }

loud_stretch find_loud(const signal& rx, int from, int places, int length, double power)
{
    loud_stretch loudest;
    for (int at = from; at < places && loudest.power <= power; at += length / 2) {
        const int count = std::min<int>(length, rx.size() - at);
        const double here = sum_of_squares(&rx[at], count) / count;
        loudest.quietest = std::min(loudest.quietest, here);
        if (here > loudest.power)
            loudest.at = at, loudest.power = here;
    }
    return loudest;
}

std::optional<int>
find_burst(const sample* expected, int length, const signal& rx, int places, double gain)
{
    const int glance = std::min(length, 128);
    const double faint = gain * gain * sum_of_squares(expected, glance) / glance / 16;
    // rx may begin with the end of the burst before, so there are two tries.
    for (const int from : { 0, glance / 2 }) {
        const auto loud =
            find_loud(rx, from, std::min<int>(places + glance, rx.size()), glance, faint);
        // Most of a gap is quiet and even, and cannot hold the start of a burst.
        if (loud.power <= faint && loud.power <= 3 * loud.quietest)
            return {};
        if (gain == 0 || length < FIR_TAPS || loud.at + length >= int(rx.size()))
            break;
        if (const auto at =
                find_by_head(expected, length, rx, std::max(loud.at - 16, 0), places))
            return at;
        if (loud.at > 0)
            break;
    }
    return scan(expected, length, rx, places, gain);
}

} // namespace gr::fdsic::kernel
