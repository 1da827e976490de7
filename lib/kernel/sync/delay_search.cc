#include "kernel/sync/delay_search.h"

#include <fftw3.h>
#include <gnuradio/fft/fft.h>
#include <volk/volk_alloc.hh>

#include <algorithm>
#include <cmath>
#include <mutex>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr double SIGNIFICANT = 30; // times the mean coherence; chance gives about 12
constexpr double EVIDENT = 0.5;    // a periodic signal is coherent at many lags at once
constexpr double TIE = 0.98, EXACT_TIE = 0.999;
constexpr int WITHIN_THE_FILTER = 2; // a move this small is more likely to do harm
constexpr double GOOD_ENOUGH = 0.8;  // for the delay in use

// gr::fft measures its plans, which takes seconds at these sizes on a new machine.
class transform
{
public:
    explicit transform(int size) : in(size), out(size)
    {
        const std::lock_guard lock(gr::fft::planner::mutex());
#ifdef FFTW3F_THREADS
        // As gr::fft does. A planner set up otherwise would reject the user's saved
        // wisdom.
        fftwf_init_threads();
#endif
        d_plan = fftwf_plan_dft_1d(size,
                                   reinterpret_cast<fftwf_complex*>(in.data()),
                                   reinterpret_cast<fftwf_complex*>(out.data()),
                                   FFTW_FORWARD,
                                   FFTW_ESTIMATE);
    }
    transform(const transform&) = delete;
    ~transform()
    {
        const std::lock_guard lock(gr::fft::planner::mutex());
        fftwf_destroy_plan(d_plan);
    }
    void run() { fftwf_execute(d_plan); }
    void run(const sample* samples, size_t count)
    {
        std::fill(std::copy_n(samples, count, in.begin()), in.end(), sample{});
        run();
    }

    volk::vector<sample> in, out;

private:
    fftwf_plan d_plan;
};

// Scales to unit energy. False if there is none.
bool normalise(std::vector<sample>& samples, bool remove_dc)
{
    complex sum = 0;
    double energy = 0;
    size_t count = 0;
    for (const sample s : samples)
        if (is_usable(s))
            sum += s, energy += std::norm(complex(s)), count++;
    const complex dc = remove_dc && count ? sum / double(count) : 0;
    const double varying = energy - count * std::norm(dc);
    if (varying <= 1e-12 * energy)
        return false;
    const double scale = 1 / std::sqrt(varying);
    for (sample& s : samples)
        s = is_usable(s) ? sample((complex(s) - dc) * scale) : 0;
    return true;
}

// result[k] = Σ tx[k + n]·conj(rx[n]), by overlap-save.
std::vector<sample> cross_correlate(const std::vector<sample>& tx,
                                    const std::vector<sample>& rx)
{
    size_t size = 1024;
    while (size < 2 * rx.size())
        size *= 2;
    transform fft(size);
    fft.run(rx.data(), rx.size());
    const volk::vector<sample> rx_spectrum = fft.out;

    std::vector<sample> result(tx.size() - rx.size() + 1);
    const size_t hop = size - rx.size() + 1;
    for (size_t first = 0; first < result.size(); first += hop) {
        const size_t count = std::min(size, tx.size() - first);
        if (std::all_of(
                &tx[first], &tx[first] + count, [](sample s) { return s == 0.0f; }))
            continue;
        fft.run(&tx[first], count);
        for (size_t i = 0; i < size; i++) // conjugated, so a forward transform inverts it
            fft.in[i] = std::conj(fft.out[i]) * rx_spectrum[i];
        fft.run();
        for (size_t i = 0; i < std::min(hop, result.size() - first); i++)
            result[first + i] = std::conj(fft.out[i]) * (1.0f / size);
    }
    return result;
}

// How much higher the true peak is than its nearest sample. Without this, a false peak
// that happens to fall on a sample would beat a true one that falls between two.
double peak_boost(const std::vector<sample>& correlation, int peak)
{
    constexpr int SIDE = 8, STEPS = 4; // a grid of eighths, out to half a sample
    static const auto weights = [] {
        std::array<std::array<float, 2 * SIDE + 1>, 2 * STEPS + 1> table;
        for (int step = -STEPS; step <= STEPS; step++) {
            for (int i = -SIDE; i <= SIDE; i++) {
                const double t = M_PI * (i - step / (2.0 * STEPS));
                const double window = 0.5 + 0.5 * std::cos(t / (SIDE + 1));
                table[step + STEPS][i + SIDE] = t == 0 ? 1 : window * std::sin(t) / t;
            }
        }
        return table;
    }();
    if (peak < SIDE || peak + SIDE >= int(correlation.size()))
        return 1;
    float highest = 0;
    for (const auto& row : weights) {
        sample sum = 0;
        for (int i = -SIDE; i <= SIDE; i++)
            sum += row[i + SIDE] * correlation[peak + i];
        highest = std::max(highest, std::norm(sum));
    }
    return highest / std::norm(correlation[peak]);
}

struct peak {
    int shift;
    double height;
};

void keep_highest(std::vector<peak>& peaks, double share)
{
    double highest = 0;
    for (const peak& p : peaks)
        highest = std::max(highest, p.height);
    const auto low = [&](const peak& p) { return p.height < share * highest; };
    peaks.erase(std::remove_if(peaks.begin(), peaks.end(), low), peaks.end());
}
} // namespace

search_result
search_delay(std::vector<sample> tx, std::vector<sample> rx, int reach, bool trust_centre)
{
    if (!normalise(tx, false))
        return { search_result::silent_tx };
    if (!normalise(rx, true))
        return { search_result::silent_rx };
    const std::vector<sample> correlation = cross_correlate(tx, rx);
    const int lags = correlation.size();

    std::vector<double> energy(tx.size() + 1);
    for (size_t i = 0; i < tx.size(); i++)
        energy[i + 1] = energy[i] + std::norm(tx[i]);
    std::vector<float> score(lags); // coherence
    double sum = 0, overlapping = 0;
    for (int k = 0; k < lags; k++) {
        const double under_rx = energy[k + rx.size()] - energy[k];
        if (under_rx > 1e-5) { // below that, the transform's rounding would dominate
            score[k] = std::norm(correlation[k]) / under_rx;
            sum += score[k], overlapping++;
        }
    }
    const double best = *std::max_element(score.begin(), score.end());
    if (best <= std::min(SIGNIFICANT * sum / std::max(overlapping, 1.0), EVIDENT))
        return { search_result::unrelated };
    const auto found = [&](int shift) {
        const int at = reach - shift;
        float rival = 0;
        for (int k = 0; k < lags; k++)
            if (std::abs(k - at) > MAX_LAG)
                rival = std::max(rival, score[k]);
        return search_result{ search_result::found,
                              shift,
                              score[at],
                              score[at] * overlapping / sum,
                              rival / score[at] };
    };
    if (trust_centre && score[reach] >= GOOD_ENOUGH * best)
        return found(0);

    std::vector<peak> peaks;
    for (int k = 0; k < lags; k++) {
        if (score[k] < 0.35 * best || (k > 0 && score[k - 1] > score[k]) ||
            (k + 1 < lags && score[k + 1] > score[k]))
            continue;
        peaks.push_back({ reach - k, score[k] * peak_boost(correlation, k) });
    }
    // A periodic signal ties at every period. A causal delay is the likeliest, and stays
    // right to the end of a finite stream. Of those, the true one also fits rx's onset.
    keep_highest(peaks, TIE);
    if (!trust_centre) {
        const auto acausal = [](const peak& p) { return p.shift < 0; };
        if (!std::all_of(peaks.begin(), peaks.end(), acausal))
            peaks.erase(std::remove_if(peaks.begin(), peaks.end(), acausal), peaks.end());
        keep_highest(peaks, EXACT_TIE);
    }
    const int shift = std::min_element(peaks.begin(), peaks.end(), [](auto& a, auto& b) {
                          return std::abs(a.shift) < std::abs(b.shift);
                      })->shift;
    return found(trust_centre && std::abs(shift) <= WITHIN_THE_FILTER ? 0 : shift);
}

double coherence(const sample* tx, const sample* rx, int count)
{
    complex cross = 0, tx_sum = 0, rx_sum = 0;
    double tx_energy = 0, rx_energy = 0;
    for (int i = 0; i < count; i++) {
        const complex x = tx[i], r = rx[i];
        cross += r * std::conj(x);
        tx_sum += x, rx_sum += r;
        tx_energy += std::norm(x), rx_energy += std::norm(r);
    }
    cross -= rx_sum * std::conj(tx_sum) / double(count);
    rx_energy -= std::norm(rx_sum) / count;
    if (!(tx_energy > 0) || !std::isfinite(tx_energy + rx_energy))
        return -1;
    return rx_energy > 0 ? std::norm(cross) / (tx_energy * rx_energy) : 0;
}

} // namespace gr::fdsic::kernel
