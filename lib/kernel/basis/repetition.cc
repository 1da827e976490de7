#include "kernel/basis/repetition.h"

#include "kernel/vectorised.h"
#include <utility>

namespace gr::fdsic::kernel {

namespace {
constexpr int FIRST_SEARCH = 1 << 14, FULL_SEARCH = 1 << 17; // samples
constexpr int SEARCH_EVERY = 1 << 26, LONGEST_REST = 1 << 23, LONGEST_BURST = 1 << 23;
constexpr float EXACT = 0.98;      // correlation, above which tx is a loop
constexpr double STEADY = 0.02;    // radians by which the bends of a sweep differ
constexpr double UNLIKE_AT = 0.83; // independent samples apart, where correlation is 0.2
constexpr float CARRIER = 0.25;    // of the power; on-off keying has half
constexpr float SILENT = 1e-5;     // of the peak power
constexpr float ONSET = 1e-2;      // likewise: above the ringing before a resampled burst
constexpr int MOST_LEAD = 8; // samples by which two bursts may differ in their onset
constexpr int GAP = 32;      // silent samples between two bursts
// The earlier signal must lie beyond the taps' reach. Any nearer, it is an echo of tx as
// far as they can tell, and the difference turns their gradient away from the error.
constexpr int SHORTEST_PERIOD = 2 * TAPS;
constexpr int PREAMBLE = 32; // samples that must match at the start of a burst

// Each lag's correlation coefficient, up to three quarters of the length.
std::vector<sample> autocorrelation(const std::vector<sample>& tx)
{
    const int count = tx.size();
    const float scale = 1 / std::sqrt(energy(tx.data(), count));
    spectrum signal(2 * count), bins(2 * count);
    std::transform(
        tx.begin(), tx.end(), signal.begin(), [=](sample s) { return s * scale; });
    forward_fft(signal, bins);
    for (sample& bin : bins)
        bin = std::norm(bin);
    inverse_fft(bins, signal);
    std::vector<sample> result(count * 3 / 4);
    for (size_t lag = 0; lag < result.size(); lag++)
        result[lag] = signal[lag] / (2.0f * (count - lag));
    return result;
}

// The angles by which the phase bends over three samples that lie `lag` apart, sorted.
// Along a chirp it is always the same angle, one way or the other.
std::vector<double> bends_of(const std::vector<sample>& tx, size_t lag, size_t step)
{
    std::vector<double> bends;
    for (size_t i = 2 * lag; i < tx.size(); i += step) {
        const std::complex<double> first = tx[i - 2 * lag], middle = tx[i - lag],
                                   last = tx[i];
        if (const auto product = first * last * std::conj(middle * middle);
            product != 0.0)
            bends.push_back(std::abs(std::arg(product)));
    }
    std::sort(bends.begin(), bends.end());
    return bends;
}

bool sweeps(const std::vector<sample>& tx)
{
    const auto bends = bends_of(tx, tx.size() / 16, tx.size() / 256);
    const size_t most = 8 * 16; // of the 14·16 places
    for (size_t i = most; i < bends.size(); i++)
        if (bends[i] - bends[i - most] < STEADY)
            return true;
    return false;
}

// About how long the symbols last, if they are chirps, and otherwise 0. Each breaks off
// twice, so three in four places lie within one chirp up to a lag of 1/16 of a symbol.
int chirp_length_of(const std::vector<sample>& tx)
{
    constexpr size_t PLACES = 413; // so that they do not keep step with the symbols
    constexpr double ALIKE = 0.2;  // radians, which allows for a filter's ripple
    const size_t on = tx.size() - std::count(tx.begin(), tx.end(), sample{});
    for (size_t lag = on / 16; lag >= 4; lag = lag * 2 / 3) {
        const auto bends = bends_of(tx, lag, on / PLACES | 1);
        // Tones bend by nothing, and a change of sign by π.
        for (size_t most = std::max(bends.size() * 3 / 4, PLACES / 4), i = most;
             i < bends.size();
             i++)
            if (bends[i] - bends[i - most] < ALIKE && bends[i - most] > ALIKE &&
                bends[i] < M_PI - ALIKE)
                return 16 * lag;
    }
    return 0;
}

// Wherever tx is on at both times, it is the same.
bool is_keyed_loop(const std::vector<sample>& tx, int period)
{
    const auto [re, im, all] = sums(tx.size() - period, [=, x = tx.data()](int i) {
        const cx now = at(x, i + period), then = at(x, i), product = now * then.conj();
        const float both = now.norm() > 0 && then.norm() > 0;
        return std::array{ product.re,
                           product.im,
                           both * (now.norm() + then.norm()) / 2 };
    });
    return std::hypot(re, im) > EXACT * all;
}
} // namespace

bool repetition::push(const sample* tx, int count, float bandwidth, sample* earlier)
{
    d_bandwidth = bandwidth, d_position += count;
    collect(tx, count);
    // A keyed carrier's bursts are all alike but for their lengths, so nothing would be
    // new.
    const bool repeats =
        ((d_bursts_match && !d_has_carrier) || d_period > 0) && !is_beacon();
    if (repeats) // until there is an earlier signal, −tx stands for it: all is then new
        std::transform(tx, tx + count, earlier, std::negate());
    follow(tx, count, earlier);
    return repeats;
}

bool repetition::is_beacon() const { return d_bursts_match && d_new_share < 1 - EXACT; }

bool repetition::is_unexamined() const
{
    return !d_period && d_position < FIRST_SEARCH + FRAME;
}

void repetition::collect(const sample* tx, int count)
{
    if (d_position < d_search_at || (d_history.empty() && energy(tx, count) == 0))
        return;
    for (int i = 0; i < count; i++) {
        d_history.push_back(tx[i]);
        if (d_history.size() == FIRST_SEARCH && !d_period)
            search(i + 1);
        if (d_history.size() == FULL_SEARCH) {
            const std::pair before(d_period, d_loops);
            search(i + 1);
            d_history = {};
            // Searches that find the same each time become rarer, unless none was asked
            // for.
            const bool same = before == std::pair(d_period, d_loops),
                       asked = d_search_at == d_rested_at;
            d_rest = same && asked
                         ? std::clamp<int64_t>(2 * d_rest, FULL_SEARCH, LONGEST_REST)
                         : 0;
            d_rested_at = d_position + d_rest;
            d_search_at = d_position + SEARCH_EVERY;
            return;
        }
    }
}

// follow() has yet to take the last `ahead` samples of the history.
void repetition::search(int ahead)
{
    const std::vector<sample> rho = autocorrelation(d_history);
    const int lags = rho.size(), before = d_period;

    // Up to here, a sample resembles its neighbours only because tx is narrow.
    int near = 1;
    while (near < lags && std::norm(rho[near]) > 0.04f)
        near++;
    int loop = near;
    while (loop < lags && std::norm(rho[loop]) < EXACT * EXACT)
        loop++;
    const bool swept = sweeps(d_history), full = d_history.size() == FULL_SEARCH;
    d_loops = loop < lags || std::abs(rho[lags / 2]) > EXACT || swept;
    float steady = 1; // the share of the power that is one carrier
    for (int lag = 0; lag < lags / 2 && steady > CARRIER; lag++)
        steady = std::min(steady, std::abs(rho[lag]));
    d_has_carrier = steady > CARRIER;
    d_loop_length = steady > EXACT ? 1 : loop < lags ? loop : 0;

    // A cyclic prefix correlates at one lag only, and a frame at every multiple too.
    const auto score = [&](int lag) {
        const float own = rho[lag].real();
        const bool peak = own >= rho[lag - 1].real() && own >= rho[lag + 1].real();
        const int into_loop = loop < lags ? lag % loop : lag;
        const int distance = loop < lags ? std::min(into_loop, loop - into_loop) : lag;
        return peak && distance >= SHORTEST_PERIOD
                   ? std::min({ own, rho[2 * lag].real(), rho[3 * lag].real() })
                   : 0;
    };
    // Chance passes three of these at once less than once in 1e9.
    const float deviation = std::sqrt(std::max<float>(near, 1 / d_bandwidth) /
                                      float(loop < lags ? loop : d_history.size() / 2));
    float best = 0;
    for (int lag = near; 3 * lag < lags; lag++)
        best = std::max(best, score(lag));
    d_period = 0;
    for (int lag = near; best > 3 * deviation && !d_period; lag++)
        if (score(lag) > std::max(best - deviation / 2, 0.0f))
            d_period = lag;
    // Away from the centre a loop comes back turned, and its real part peaks beside it.
    const auto summit = [&] {
        return std::max_element(
                   &rho[d_period - near],
                   &rho[d_period + near + 1],
                   [](sample a, sample b) { return std::norm(a) < std::norm(b); }) -
               rho.data();
    };
    if (d_period > 0 && is_keyed_loop(d_history, summit()))
        d_period = 0, d_loops = true;
    // In the first search, a loop of chirps may be only their preamble.
    const bool looped = d_loops && (full || !d_loop_length);
    const int length = chirp_length_of(d_history);
    // Or it may miss symbols that are longer than itself.
    const bool short_loop = d_loop_length > 0 && d_loop_length < FRAME;
    if (const bool chirps = (length > 0 || swept) && !d_has_carrier && !short_loop;
        full || chirps) {
        d_chirp_length = looped ? 0 : length;
        d_swept_band = chirps ? UNLIKE_AT / near : 0;
    }
    if (d_period != before) {
        d_frame.assign(d_history.end() - ahead - d_period, d_history.end() - ahead);
        d_period_index = 0;
    }
}

// Any gap holds a run of silence that begins at a multiple of half its length.
bool repetition::may_hold_a_gap(const sample* tx, int count, float level) const
{
    const auto is_silent = [=](sample s) { return std::norm(s) <= level; };
    for (int i = 0; i + GAP / 2 <= count; i += GAP / 2)
        if (std::all_of(tx + i, tx + i + GAP / 2, is_silent))
            return true;
    return d_silence > 0 || is_silent(tx[count - 1]);
}

void repetition::follow(const sample* tx, int count, sample* earlier)
{
    const float level = SILENT * d_peak;
    const float total = energy(tx, count);
    d_peak = std::max(0.999f * d_peak, 10 * total / count);
    if (d_overlong && d_position - d_burst_at > LONGEST_BURST) // it is a stream after all
        d_bursts_match = false, d_likeness = 0;
    if (d_bursts_match || d_in_burst || may_hold_a_gap(tx, count, level))
        follow_bursts(tx, count, earlier);
    if (!d_period)
        return;
    const bool by_frames = !d_bursts_match || d_overlong;
    for (int done = 0; done < count;) {
        const int run = std::min(count - done, d_period - d_period_index);
        if (by_frames) // where either is silent, all of tx is new
            each(run,
                 [now = tx + done, then = &d_frame[d_period_index], out = earlier + done](
                     int i) {
                     const float both = at(now, i).norm() > 0 && at(then, i).norm() > 0;
                     put(out, i, at(then, i) * both - at(now, i) * (1 - both));
                 });
        std::copy_n(tx + done, run, &d_frame[d_period_index]);
        done += run;
        d_period_index = (d_period_index + run) % d_period;
    }
}

// Bursts may come at any times and have any lengths, so each sample is compared with the
// last that was sent as far into a burst. The mean of earlier bursts would leave more
// that is new, but only a signal that was really sent has the same distortion.
void repetition::follow_bursts(const sample* tx, int count, sample* earlier)
{
    for (int i = 0; i < count; i++) {
        const bool silent =
            std::norm(tx[i]) <= (d_silence < GAP ? SILENT : ONSET) * d_peak;
        if (!silent && d_silence >= GAP)
            begin_burst(tx + i, count - i);
        d_silence = silent ? std::min(d_silence + 1, GAP) : 0;
        d_in_burst &= d_silence < GAP;
        earlier[i] = -tx[i];
        if (!d_in_burst)
            continue;
        // Where no burst has reached yet, any of tx may be pilots.
        const size_t then = d_burst.size() + d_lead;
        const bool reached = then < d_earlier_bursts.size();
        earlier[i] = reached ? d_earlier_bursts[then] : tx[i];
        d_burst.push_back(tx[i]);
        d_burst_length = silent ? d_burst_length : d_burst.size();
        d_energy += std::norm(tx[i]);
        d_change += reached ? std::norm(tx[i] - earlier[i]) / 2 : std::norm(tx[i]);
        if (d_burst.size() < LONGEST)
            continue;
        d_in_burst = false, d_overlong = true, d_new_share = 1;
        if (d_bursts_match && !d_was_overlong) // it may have become a stream of frames
            d_search_at = d_position;
    }
}

// The same preamble need not cross the threshold at the same sample.
void repetition::begin_burst(const sample* tx, int available)
{
    const float share = d_overlong || !(d_energy > 0) ? 1 : d_change / d_energy;
    d_new_share = std::max(share, d_new_share / 4);
    d_energy = d_change = 0, d_was_overlong = d_overlong;
    d_burst.resize(d_burst_length);
    if (const size_t end = d_burst_length + d_lead; end < d_earlier_bursts.size())
        d_burst.insert(
            d_burst.end(), d_earlier_bursts.begin() + end, d_earlier_bursts.end());
    d_earlier_bursts.swap(d_burst);
    d_burst.clear();
    d_in_burst = true, d_overlong = false, d_lead = 0, d_burst_at = d_position;
    if (available < MOST_LEAD + PREAMBLE ||
        d_earlier_bursts.size() < 2 * MOST_LEAD + PREAMBLE)
        return;
    const sample* now = tx + MOST_LEAD;
    const float own = energy(now, PREAMBLE);
    float least = own;
    for (int lead = -MOST_LEAD; lead <= MOST_LEAD; lead++) {
        const auto [difference] =
            sums(PREAMBLE, [=, then = &d_earlier_bursts[MOST_LEAD + lead]](int i) {
                return std::array{ (at(now, i) - at(then, i)).norm() };
            });
        if (difference < least)
            least = difference, d_lead = lead;
    }
    const bool same = least < 0.1f * own;
    const float matched = same ? std::max(d_bandwidth * PREAMBLE, 1.0f) : -1;
    d_lead = same ? d_lead : 0;
    d_likeness = std::clamp<float>(d_likeness + matched, 0, PATIENCE);
    d_bursts_match = d_likeness == PATIENCE || (d_bursts_match && d_likeness > 0);
}

} // namespace gr::fdsic::kernel
