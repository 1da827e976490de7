#include "kernel/basis/repetition.h"

#include "kernel/vectorised.h"
#include <utility>

namespace gr::fdsic::kernel {

namespace {
constexpr int FIRST_SEARCH = 1 << 14, FULL_SEARCH = 1 << 17; // samples
constexpr int SEARCH_EVERY = 1 << 24;
constexpr float EXACT = 0.98;  // correlation, above which tx is a loop
constexpr float SILENT = 1e-5; // of the peak power
constexpr int GAP = 32;        // silent samples between two bursts
constexpr int PREAMBLE = 64;   // samples that must match at the start of a burst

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
} // namespace

void repetition::push(const sample* tx, int count)
{
    // The earlier signal runs AFTER samples ahead of the frame, as tx does.
    const sample* fresh = tx + BEFORE + AFTER;
    if (d_position == 0)
        follow_bursts(tx + BEFORE, AFTER, d_earlier.data());
    d_position += count;
    collect(fresh, count);

    const bool repeats = bursts_match() || d_period > 0;
    if (repeats && d_filled)
        std::copy_n(&d_earlier[d_last_count], BEFORE + AFTER, d_earlier.begin());
    else if (repeats) // −tx leaves the half difference equal to tx
        std::transform(tx, fresh, d_earlier.begin(), std::negate());
    follow(fresh, count, &d_earlier[BEFORE + AFTER]);
    d_filled = repeats, d_last_count = count;
}

void repetition::collect(const sample* tx, int count)
{
    if (d_position < d_search_at || (d_history.empty() && energy(tx, count) == 0))
        return;
    for (int i = 0; i < count; i++) {
        d_history.push_back(tx[i]);
        if (d_history.size() == FIRST_SEARCH && !d_searched)
            search();
        if (d_history.size() == FULL_SEARCH) {
            search();
            d_history = {};
            d_search_at = d_position + SEARCH_EVERY;
            return;
        }
    }
}

void repetition::search()
{
    const std::vector<sample> rho = autocorrelation(d_history);
    const int lags = rho.size(), before = d_period;
    d_searched = true;

    // Up to here, a sample resembles its neighbours only because tx is narrow.
    int near = 1;
    while (near < lags && std::norm(rho[near]) > 0.04f)
        near++;
    int loop = near;
    while (loop < lags && rho[loop].real() < EXACT)
        loop++;
    d_loops = loop < lags || std::abs(rho[lags / 2]) > EXACT;

    // A cyclic prefix correlates at one lag only, and a frame at every multiple too.
    const auto score = [&](int lag) {
        const float own = rho[lag].real();
        const bool peak = own >= rho[lag - 1].real() && own >= rho[lag + 1].real();
        return peak && own < EXACT
                   ? std::min({ own, rho[2 * lag].real(), rho[3 * lag].real() })
                   : 0;
    };
    // Chance passes three of these at once less than once in 1e9.
    const float deviation =
        std::sqrt(near / float(loop < lags ? loop : d_history.size() / 2));
    float best = 0;
    for (int lag = near; 3 * lag < lags; lag++)
        best = std::max(best, score(lag));
    d_period = 0;
    for (int lag = near; best > 3 * deviation && !d_period; lag++)
        if (score(lag) > std::max(best - deviation / 2, 0.0f))
            d_period = lag;
    if (d_period != before)
        d_frame.clear(), d_period_index = 0;
}

void repetition::follow(const sample* tx, int count, sample* earlier)
{
    const float level = SILENT * d_peak;
    const auto [total, silent] = sums(count, [=](int i) {
        const float power = at(tx, i).norm();
        return std::array{ power, power <= level ? 1.0f : 0.0f };
    });
    d_peak = std::max(0.999f * d_peak, 10 * total / count);
    if (d_in_burst || d_silence + silent >= GAP)
        follow_bursts(tx, count, earlier);
    else
        d_silence = 0;
    if (bursts_match() || !d_period)
        return;
    for (int done = 0; done < count;) {
        const int run = std::min(count - done, d_period - d_period_index);
        if (int(d_frame.size()) < d_period) {
            std::transform(tx + done, tx + done + run, earlier + done, std::negate());
            d_frame.insert(d_frame.end(), tx + done, tx + done + run);
        } else {
            std::copy_n(&d_frame[d_period_index], run, earlier + done);
            std::copy_n(tx + done, run, &d_frame[d_period_index]);
        }
        done += run;
        d_period_index = (d_period_index + run) % d_period;
    }
}

// Bursts may come at any times, so each is compared with the last from its first sample.
void repetition::follow_bursts(const sample* tx, int count, sample* earlier)
{
    for (int i = 0; i < count; i++) {
        const bool silent = std::norm(tx[i]) <= SILENT * d_peak;
        if (!silent && d_silence >= GAP) {
            d_in_burst = true;
            d_index = d_start_energy = d_start_difference = 0;
        }
        d_silence = silent ? std::min(d_silence + 1, GAP) : 0;
        d_in_burst &= d_silence < GAP;
        earlier[i] = -tx[i];
        if (!d_in_burst)
            continue;
        if (d_index == int(d_burst.size()))
            d_burst.push_back(-tx[i]);
        earlier[i] = std::exchange(d_burst[d_index], tx[i]);
        if (d_index < PREAMBLE) {
            d_start_energy += std::norm(tx[i]);
            d_start_difference += std::norm(tx[i] - earlier[i]);
        } else if (d_index == PREAMBLE) {
            const bool same = d_start_difference < 0.1f * d_start_energy;
            d_unmatched_bursts = same ? 0 : std::min(d_unmatched_bursts + 1, PATIENCE);
        }
        if (++d_index == LONGEST) // it is a stream after all
            d_in_burst = false, d_unmatched_bursts = PATIENCE;
    }
}

} // namespace gr::fdsic::kernel
