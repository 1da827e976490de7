#include "kernel/sync/match.h"

#include "kernel/vectorised.h"
#include <algorithm>
#include <cmath>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr float LARGEST = 1e15f;
constexpr int PART = 64; // shorter than a preamble

moments total(const std::vector<moments>& parts)
{
    moments sum;
    for (const moments& m : parts) {
        sum.count += m.count, sum.xx += m.xx, sum.yy += m.yy;
        sum.x += m.x, sum.y += m.y, sum.yx += m.yx;
    }
    return sum;
}

// Limits what a few samples can weigh, since every sum here is a sum of squares. A signal
// lasts for FEW samples at least, and its peaks are not 30 dB above one another.
moments limit_outliers(signal& samples)
{
    constexpr int FEW = 16;
    const auto sum = [&] {
        return sum_moments(samples.data(), samples.data(), samples.size());
    };
    const moments m = sum();
    if (m.count < FEW || m.xx == 0 ||
        (std::isfinite(m.xx) &&
         peak_power(samples.data(), samples.size()) < m.xx / FEW / 2))
        return m;
    std::vector<float> powers;
    for (const sample s : samples)
        powers.push_back(is_usable(s, LARGEST) ? std::norm(s) : 0);
    std::nth_element(powers.begin(), powers.end() - FEW, powers.end());
    const float limit = 1e3f * powers.end()[-FEW];
    for (sample& s : samples)
        if (limit > 0 && std::norm(s) > limit && is_usable(s, LARGEST))
            s *= std::sqrt(limit) / std::abs(s);
    return sum();
}

// Sums of floats show at once that a stretch holds no unusable sample.
bool all_usable(const moments& m) { return m.xx < double(LARGEST) * LARGEST; }

// How many samples of a part count as one independent one, judged by how well y matches x
// at an offset at which it should not.
double colour_at(const sample* x, const sample* y, int count, int offset)
{
    double explained = 0, if_white = 0;
    for (const moments& m : centred_parts(
             x, y + offset, count - offset, std::max((count - offset) / PART, 1)))
        if (m.xx > 0)
            explained += std::norm(m.yx) / m.xx, if_white += m.yy / m.count;
    return if_white > 0 ? std::max(explained / if_white, 1.0) : PART;
}
} // namespace

double sum_of_squares(const sample* samples, int count)
{
    return sum_moments(samples, samples, count).xx;
}

void zero_unusable(signal& samples)
{
    if (!all_usable(limit_outliers(samples)))
        for (sample& s : samples)
            s = is_usable(s, LARGEST) ? s : 0;
}

void centre(signal& samples)
{
    const moments m = limit_outliers(samples);
    if (all_usable(m) && std::norm(m.x) <= 0.99 * m.count * m.xx) {
        const sample mean(m.x / std::max(m.count, 1.0));
        for (sample& s : samples)
            s -= mean;
        return;
    }
    complex sum = 0;
    double count = 0;
    for (const sample s : samples)
        if (is_usable(s, LARGEST))
            sum += s, count++;
    const sample mean(sum / std::max(count, 1.0));
    for (sample& s : samples)
        s = is_usable(s, LARGEST) ? s - mean : 0;
}

signal turned_back(signal samples, double frequency)
{
    if (frequency == 0)
        return samples;
    signal phasor(samples.size());
    fill_phasor(phasor.data(),
                phasor.size(),
                std::polar(1.0, frequency * samples.size() / 2),
                -frequency);
    each(samples.size(), [x = samples.data(), p = phasor.data()](int i) {
        put(x, i, at(x, i) * at(p, i));
    });
    return samples;
}

std::vector<moments> centred_parts(const sample* x, const sample* y, int count, int parts)
{
    std::vector<moments> result(parts);
    for (int64_t i = 0; i < parts; i++) {
        const int first = i * count / parts, end = (i + 1) * count / parts;
        result[i] = sum_moments(x + first, y + first, end - first);
    }
    const moments whole = total(result);
    const complex mx = whole.x / double(count), my = whole.y / double(count);
    for (moments& m : result) {
        m.xx += m.count * std::norm(mx) - 2 * (m.x * std::conj(mx)).real();
        m.yy += m.count * std::norm(my) - 2 * (m.y * std::conj(my)).real();
        m.yx += m.count * my * std::conj(mx) - m.y * std::conj(mx) - my * std::conj(m.x);
    }
    // What is left of a constant is rounding.
    if (const moments left = total(result); !(left.xx > 1e-5 * whole.xx))
        result.assign(parts, {});
    return result;
}

double turn_between(const sample* x, const sample* y, int count)
{
    const auto parts = centred_parts(x, y, count, std::max(count / 256, 2));
    complex turn = 0;
    for (size_t i = 1; i < parts.size(); i++)
        turn += parts[i].yx * std::conj(parts[i - 1].yx);
    const double radians = std::arg(turn) * parts.size();
    return std::abs(radians) > 2 ? radians / count : 0;
}

match measure_match(const sample* x, const sample* y, int count)
{
    const auto parts = centred_parts(x, y, count, std::clamp(count / 32, 4, 16));
    const moments whole = total(parts);
    if (!(whole.xx > 0 && whole.yy > 0))
        return { whole.xx };
    const complex gain = whole.yx / whole.xx;
    const double explained = std::norm(gain) * whole.xx;
    double scatter = 0;
    for (const moments& m : parts)
        scatter += std::norm(m.yx - gain * m.xx);
    const double if_white = (whole.yy - explained) / count * whole.xx;
    return { whole.xx,
             std::abs(gain),
             std::sqrt(std::max(scatter, if_white)) / whole.xx,
             std::min(explained / whole.yy, 1.0) };
}

bool usual_match::is_in(const match& now) const
{
    return now.significant() &&
           (now.gain >= SAME_GAIN * gain || now.coherence >= SAME_COHERENCE * coherence);
}

bool usual_match::is_missing_from(const match& now) const
{
    return now.tx_energy > 0 && !is_in(now) && now.gain < SAME_GAIN * gain &&
           gain - now.gain > 4 * now.deviation;
}

void usual_match::follow(const match& now)
{
    gain += (now.gain - gain) / 4;
    coherence += (now.coherence - coherence) / 4;
}

// Sums the log-likelihood ratio of x at this gain against no x, which rises where y holds
// x and falls elsewhere. The phase may drift, so each sample's is that of some 64
// independent ones around it, and of more as the path is fainter.
usual_match::extent usual_match::extent_in(const signal& x, const signal& y) const
{
    const int count = x.size();
    if (count < 2)
        return {};
    const moments m = sum_moments(&x[0], &x[1], count - 1);
    const double band = std::sqrt(std::fmax(1 - std::norm(m.yx) / (m.xx * m.yy), 0));
    const double kept = 1 - band * coherence / 64;
    const auto product = [&](int i) { return complex(y[i] * std::conj(x[i])); };
    std::vector<complex> later(count + 1);
    for (int i = count - 1; i >= 0; i--)
        later[i] = kept * later[i + 1] + product(i);
    extent result;
    complex earlier = 0;
    double sum = 0, highest = 0, lowest = 0, rise = 0;
    for (int i = 0, lowest_at = 0; i < count; earlier = kept * earlier + product(i++)) {
        const complex phase = earlier + later[i + 1];
        sum += 2 * (product(i) * std::conj(phase)).real() /
                   std::sqrt(std::norm(phase) + 1e-300) -
               gain * std::norm(x[i]);
        if (sum > highest)
            highest = sum, result.lasts = i + 1;
        if (sum < lowest)
            lowest = sum, lowest_at = i + 1;
        if (sum - lowest > rise)
            rise = sum - lowest, result.onset = lowest_at;
    }
    return result;
}

bool is_patchy(const sample* x, const sample* y, int count)
{
    // Two offsets, since one may happen to be a whole number of frames.
    const double colour = std::min(colour_at(x, y, count, 0.23 * count),
                                   colour_at(x, y, count, 0.38 * count));
    const auto parts = centred_parts(x, y, count, std::max(count / PART, 1));
    const moments whole = total(parts);
    if (!(whole.xx > 0))
        return false;
    const complex gain = whole.yx / whole.xx;
    double scatter = 0, chance = 0, explained = 0, heard = 0;
    for (const moments& m : parts) {
        // Where rx is too quiet to hold x, the transmitter was off.
        if (!(m.xx > 0) || m.yy < std::norm(gain) * m.xx / 4)
            continue;
        const double left =
            m.yy - 2 * (m.yx * std::conj(gain)).real() + std::norm(gain) * m.xx;
        scatter += std::norm(m.yx - gain * m.xx) / m.xx;
        chance += colour * left / m.count;
        explained += std::norm(m.yx) / m.xx;
        heard += m.yy;
    }
    // A frequency offset scatters the gains too, but each part is still well explained.
    return scatter > 1.5 * chance && scatter - chance > std::norm(gain) * whole.xx &&
           explained - chance < 0.4 * heard;
}

bool stands_alone(const sample* x, const sample* other, const sample* y, int count)
{
    const moments with_other = centred_parts(other, y, count, 1)[0];
    const sample gain(with_other.xx > 0 ? with_other.yx / with_other.xx : 0);
    signal rest(count);
    for (int i = 0; i < count; i++)
        rest[i] = y[i] - gain * other[i];
    const match before = measure_match(x, y, count);
    const match after = measure_match(x, rest.data(), count);
    return after.gain > 5 * after.deviation && after.gain > 0.7 * before.gain;
}

} // namespace gr::fdsic::kernel
