#include "kernel/sync/delay_search.h"

#include "kernel/sync/transform.h"
#include <algorithm>
#include <cmath>

namespace gr::fdsic::kernel {

namespace {
constexpr double SIGNIFICANT = search_result::SIGNIFICANT;
constexpr double EVIDENT = 0.5; // a periodic signal is coherent at many delays at once
constexpr double ALL_OF_RX = 0.95;
constexpr double TIE = 0.98, EXACT_TIE = 0.999;
// A peak halfway between two samples shows 0.4 of its height, if tx fills the band.
constexpr double HIDDEN = 0.35;
constexpr double LOUDEST_ECHO = 0.1; // beyond the main lobe, against the direct path
// It keeps its peak under a frequency offset of up to 1/2048 of the sample rate.
constexpr int GLIMPSE = 1024;
constexpr double TURNED_AWAY = 0.05; // the most coherence left after a cycle or more
constexpr size_t MOST_GLIMPSED_LAGS = 1 << 18; // a wider search is slow enough as it is

// Scales to unit energy, so that single precision is safe at any level. False if silent.
bool normalise(signal& samples, double& scale)
{
    scale = 1 / std::sqrt(sum_of_squares(samples.data(), samples.size()));
    if (!(float(scale) < HUGE_VALF))
        return false;
    for (sample& s : samples)
        s *= float(scale);
    return true;
}

// Gives every stretch the same power, so that a remote station's loud slots count for no
// more than our own.
signal level_out(signal rx)
{
    constexpr size_t STRETCH = 256;
    const size_t stretches = std::max<size_t>(rx.size() / STRETCH, 1);
    for (size_t i = 0; i < stretches; i++) {
        const size_t first = i * rx.size() / stretches;
        const int count = (i + 1) * rx.size() / stretches - first;
        const moments m = sum_moments(&rx[first], &rx[first], count);
        // A constant, such as zeros less the mean, holds nothing to raise.
        const bool varies = m.xx - std::norm(m.x) / count > 1e-5 * m.xx + 1e-20;
        const float scale = varies ? 1 / std::sqrt(m.xx * stretches) : 0;
        std::for_each(&rx[first], &rx[first] + count, [&](sample& s) { s *= scale; });
    }
    double scale;
    normalise(rx, scale);
    return rx;
}

// How much higher the true peak is than its nearest sample. Without this, a false peak
// that happens to fall on a sample would beat a true one that falls between two.
constexpr int BOOST_REACH = 8;
double peak_boost(const sample* peak)
{
    constexpr int STEPS = 4; // a grid of eighths, out to half a sample
    static const auto weights = [] {
        std::array<std::array<float, 2 * BOOST_REACH + 1>, 2 * STEPS + 1> table;
        for (int step = -STEPS; step <= STEPS; step++) {
            for (int i = -BOOST_REACH; i <= BOOST_REACH; i++) {
                const double t = M_PI * (i - step / (2.0 * STEPS));
                const double window = 0.5 + 0.5 * std::cos(t / (BOOST_REACH + 1));
                table[step + STEPS][i + BOOST_REACH] =
                    t == 0 ? 1 : window * std::sin(t) / t;
            }
        }
        return table;
    }();
    float highest = 0;
    for (const auto& row : weights) {
        sample sum = 0;
        for (int i = -BOOST_REACH; i <= BOOST_REACH; i++)
            sum += row[i + BOOST_REACH] * peak[i];
        highest = std::max(highest, std::norm(sum));
    }
    return highest / std::norm(*peak);
}

// A "lag" is the index in tx that lines up with rx[0].
struct peak {
    int lag;
    double height;
};

struct profile {
    std::vector<float> coherence; // at each lag
    std::vector<peak> peaks;      // those that could be the highest
    double highest = 0, chance = 0;
};

// By overlap-save. Both signals have unit energy.
profile correlate(const signal& tx, const signal& rx)
{
    const int length = rx.size(), lags = tx.size() - length + 1;
    const int size =
        transform_size(std::min(4 * length, length + lags + 2 * BOOST_REACH));
    const int hop = size - length + 1 - 2 * BOOST_REACH;
    const spectrum pattern = forward_fft(rx.data(), length, size);
    profile result;
    result.coherence.resize(lags);
    std::vector<double> energy(size + 1);
    std::vector<float> score(size - length + 1);
    double overlapping = 0;
    for (int first = 0; first < lags; first += hop) {
        const int from = std::max(first - BOOST_REACH, 0),
                  end = std::min(first + hop, lags);
        const int count = std::min<int>(size, tx.size() - from);
        for (int i = 0; i < count; i++)
            energy[i + 1] = energy[i] + std::norm(tx[from + i]);
        if (energy[count] == 0)
            continue;
        const spectrum sums =
            cross_correlate(forward_fft(&tx[from], count, size), pattern);
        const int valid = count - length + 1;
        const double rounding = 1e-5 * energy[count]; // the transform's would dominate
        for (int k = 0; k < valid; k++) {
            const double under_rx = energy[k + length] - energy[k];
            score[k] = under_rx > rounding ? std::norm(sums[k]) / under_rx : 0;
        }
        for (int k = first - from; k < end - from; k++) {
            result.coherence[from + k] = score[k];
            result.highest = std::max<double>(result.highest, score[k]);
            result.chance += score[k], overlapping += score[k] > 0;
        }
        for (int k = first - from; k < end - from; k++) {
            if (score[k] <= HIDDEN * result.highest ||
                (k > 0 && score[k - 1] > score[k]) ||
                (k + 1 < valid && score[k + 1] > score[k]))
                continue;
            const bool inside = k >= BOOST_REACH && k + BOOST_REACH < valid;
            result.peaks.push_back(
                { from + k, score[k] * (inside ? peak_boost(&sums[k]) : 1) });
        }
    }
    result.chance /= std::max(overlapping, 1.0);
    return result;
}

void keep_highest(std::vector<peak>& peaks, double share)
{
    double highest = 0;
    for (const peak& p : peaks)
        highest = std::max(highest, p.height);
    const auto low = [&](const peak& p) { return p.height < share * highest; };
    peaks.erase(std::remove_if(peaks.begin(), peaks.end(), low), peaks.end());
}

// A periodic signal ties at every period. A causal delay is the likeliest, and stays
// right to the end of a finite stream. Of those, the true one also fits rx's onset.
int break_ties(std::vector<peak> peaks, int64_t zero_lag, prefer choice)
{
    keep_highest(peaks, TIE);
    if (choice == prefer::causal) {
        const auto acausal = [&](const peak& p) { return p.lag > zero_lag; };
        if (!std::all_of(peaks.begin(), peaks.end(), acausal))
            peaks.erase(std::remove_if(peaks.begin(), peaks.end(), acausal), peaks.end());
        keep_highest(peaks, EXACT_TIE);
    }
    return std::min_element(peaks.begin(),
                            peaks.end(),
                            [&](auto& a, auto& b) {
                                return std::abs(a.lag - zero_lag) <
                                       std::abs(b.lag - zero_lag);
                            })
        ->lag;
}

// True if rx overlaps only the very start or end of a transmission. That may be just a
// preamble, which other stations send too, and a later search will see more of it.
bool is_mere_edge(const signal& tx, int lag, int length)
{
    const int first = std::max(lag - length / 2, 0);
    const int end = std::min<int>(lag + length + length / 2, tx.size());
    return sum_of_squares(&tx[lag], length) < sum_of_squares(&tx[first], end - first) / 8;
}

// Levelling rx shifts the broad peak of a narrow signal, so the last steps use rx itself.
int climb(const signal& tx, const signal& rx, int lag, int step)
{
    // Where a recording was cut, rx's ends hold tx that is missing, which would pull the
    // peak toward no delay.
    const int skip = std::min<int>(2 * step, rx.size() / 8), count = rx.size() - 2 * skip;
    const auto height = [&](int at) {
        if (at < 0 || at + rx.size() > tx.size())
            return 0.0;
        const moments m = centred_parts(&tx[at + skip], &rx[skip], count, 1)[0];
        return m.xx > 0 ? std::norm(m.yx) / m.xx : 0;
    };
    double best = height(lag);
    for (; step > 0; step /= 2) {
        for (const int at : { lag - step, lag + step })
            if (const double here = height(at); here > best * (1 + 1e-5))
                best = here, lag = at;
    }
    return lag;
}

// Both signals have unit energy, and the gain is between them as they are.
search_result
search_scaled(const signal& tx, const signal& rx, int64_t highest, prefer choice)
{
    const signal levelled = level_out(rx);
    const profile all = correlate(tx, levelled);
    const std::vector<float>& score = all.coherence;
    const int length = rx.size(), lags = score.size();
    if (all.peaks.empty())
        return { search_result::unrelated };
    const auto patchy = [&](int lag) { return is_patchy(&tx[lag], rx.data(), length); };
    int lag = break_ties(all.peaks, highest, choice);
    const auto summit = [&] {
        int width = 1;
        while (lag + 2 * width < lags && score[lag + 2 * width] > 0.7 * score[lag] &&
               width < 1024)
            width *= 2;
        return climb(tx, rx, lag, width);
    };
    // Levelling raises the noise between bursts, which hides the peak of a narrow tx.
    if (all.highest <= std::min(SIGNIFICANT * all.chance, EVIDENT) &&
        measure_match(&tx[summit()], rx.data(), length).coherence < ALL_OF_RX)
        return { search_result::unrelated };
    if (patchy(lag) || (score[lag] < EVIDENT && is_mere_edge(tx, lag, length)))
        return { search_result::unrelated };

    // A relay sends what it has heard, so rx holds the remote signal before tx does.
    // But a peak that is near and faint is rather an echo, in files that start apart.
    if (const int64_t causal = std::min<int64_t>(highest + 1, lag - MAIN_LOBE);
        choice == prefer::causal && lag > highest && causal > 0) {
        const int other = std::max_element(&score[0], &score[causal]) - &score[0];
        const bool echo =
            lag - other <= ECHO_TAIL && score[other] < LOUDEST_ECHO * score[lag];
        if (!echo && score[other] > SIGNIFICANT * all.chance && !patchy(other) &&
            stands_alone(&tx[other], &tx[lag], rx.data(), length))
            lag = other;
    }

    float rival = 0;
    for (int k = 0; k < lags; k++)
        rival = std::abs(k - lag) > MAIN_LOBE ? std::max(rival, score[k]) : rival;
    const double height = score[lag];
    lag = summit();
    const match best = measure_match(&tx[lag], rx.data(), length);
    return { search_result::found, highest - lag,       best.gain,
             best.coherence,       height / all.chance, rival / height };
}

// A frequency offset that turns rx by a cycle leaves no peak, but rx's loudest short
// stretch still has one. In radians a sample; 0 if there is none, or too little to
// matter.
double find_frequency_offset(const signal& tx, const signal& rx, int64_t highest)
{
    const int length = rx.size();
    int loudest = 0;
    for (int at = 0; at + GLIMPSE <= length; at += GLIMPSE)
        if (sum_of_squares(&rx[at], GLIMPSE) > sum_of_squares(&rx[loudest], GLIMPSE))
            loudest = at;
    signal glimpse(&rx[loudest], &rx[loudest] + GLIMPSE);
    double scale;
    if (!normalise(glimpse, scale))
        return 0;
    const search_result peak = search_scaled(
        signal(tx.begin() + loudest, tx.end() - (length - loudest - GLIMPSE)),
        glimpse,
        highest,
        prefer::causal);
    // Any two tones match once one is turned. A loop ties too, but only at its periods.
    if (peak.outcome != search_result::found ||
        (peak.rival > ALL_OF_RX && peak.significance < SIGNIFICANT))
        return 0;
    return turn_between(&tx[highest - peak.delay], rx.data(), length);
}
} // namespace

search_result search_delay(signal tx, signal rx, int64_t highest, prefer choice)
{
    double tx_scale, rx_scale;
    zero_unusable(tx);
    centre(rx);
    if (tx.size() < rx.size() || !normalise(tx, tx_scale))
        return { search_result::silent_tx };
    if (!normalise(rx, rx_scale))
        return { search_result::silent_rx };
    search_result result = search_scaled(tx, rx, highest, choice);
    if (result.coherence < TURNED_AWAY && rx.size() >= 2 * GLIMPSE &&
        tx.size() - rx.size() <= MOST_GLIMPSED_LAGS) {
        if (const double frequency = find_frequency_offset(tx, rx, highest)) {
            const auto still =
                search_scaled(tx, turned_back(rx, frequency), highest, choice);
            if (still.coherence > 2 * result.coherence)
                result = still;
        }
    }
    result.gain *= tx_scale / rx_scale;
    return result;
}

} // namespace gr::fdsic::kernel
