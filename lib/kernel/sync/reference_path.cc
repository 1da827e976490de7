#include "kernel/sync/reference_path.h"

#include "kernel/spectra.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int SIZE = 2048, MARGINS = ECHO_TAIL + ECHO_LEAD, HOP = SIZE - MARGINS;
constexpr size_t BLOCKS_KEPT = 8;
constexpr int64_t LONGEST_BETWEEN_LESSONS = 1 << 18;
constexpr int MOST_STEPS = 12;
constexpr int ALWAYS_LEARNT = 8; // lags on each side of the strongest path
// Chance passes this at one lag in 160,000, so noise adds no taps.
constexpr double SIGNIFICANT = 12;

// The first `count` samples of rx.
signal convolve(const spectrum& tx_bins, const spectrum& response, int count)
{
    spectrum product(SIZE);
    multiply(product, tx_bins, response, { 0, SIZE });
    const spectrum all = inverse_fft(product);
    return { all.begin() + ECHO_TAIL, all.begin() + ECHO_TAIL + count };
}

signal centred(signal samples)
{
    centre(samples);
    return samples;
}

// The response of the taps at which the residuals still correlate with tx.
spectrum descent(const std::vector<const spectrum*>& tx_bins,
                 const std::vector<signal>& residuals)
{
    spectrum cross(SIZE);
    double chance = 0;
    for (size_t b = 0; b < residuals.size(); b++) {
        signal placed(ECHO_TAIL);
        placed.insert(placed.end(), residuals[b].begin(), residuals[b].end());
        const spectrum bins = forward_fft(placed.data(), placed.size(), SIZE);
        const spectrum& tx = *tx_bins[b];
        double spread = 0;
        for (int i = 0; i < SIZE; i++) {
            const sample term = bins[i] * std::conj(tx[i]);
            cross[i] += term;
            spread += std::norm(std::complex<double>(term));
        }
        // A short block's correlation lies on fewer lags than the transform has.
        chance += spread * SIZE / std::min<int>(residuals[b].size(), SIZE);
    }
    spectrum taps = inverse_fft(cross);
    for (int i = 0; i < SIZE; i++) {
        const int lag = i < SIZE / 2 ? i : i - SIZE;
        const bool significant =
            lag >= -ECHO_LEAD && lag <= ECHO_TAIL &&
            std::norm(std::complex<double>(taps[i])) > SIGNIFICANT * chance;
        taps[i] = significant || std::abs(lag) <= ALWAYS_LEARNT
                      ? taps[i] / float(std::sqrt(chance) * SIZE)
                      : 0;
    }
    return forward_fft(taps.data(), SIZE, SIZE);
}
} // namespace

void reference_path::forget_examples()
{
    d_examples.clear();
    d_seen = d_next_lesson = 0;
}

void reference_path::add_example(const signal& tx, const signal& rx)
{
    for (size_t first = 0; first < rx.size(); first += HOP) {
        const size_t count = std::min<size_t>(HOP, rx.size() - first);
        d_examples.push_back({ { &tx[first], &tx[first] + count + MARGINS },
                               { &rx[first], &rx[first] + count },
                               {} });
        if (d_examples.size() > BLOCKS_KEPT)
            d_examples.pop_front();
    }
    skip_example(rx.size());
}

// A short one costs as much to learn from as a whole block.
void reference_path::skip_example(int length) { d_seen += std::max(length, HOP); }

bool reference_path::wants_example() const
{
    return d_seen + int64_t(BLOCKS_KEPT) * HOP >= d_next_lesson;
}

// Least squares by steepest descent, on the few taps that matter.
void reference_path::learn()
{
    d_next_lesson = d_seen + std::min(d_seen / 2, LONGEST_BETWEEN_LESSONS);
    // After a narrow example, a flat response is the best guess for the other bands.
    const signal& first = d_examples[0].tx;
    const int first_step =
        d_response.empty() &&
                is_narrow(sum_moments(&first[0], &first[1], first.size() - 1))
            ? -1
            : 0;
    d_response.resize(SIZE);
    std::vector<const spectrum*> tx_bins;
    std::vector<signal> residuals;
    double left = 0;
    for (block& b : d_examples) {
        if (b.tx_bins.empty())
            b.tx_bins = forward_fft(b.tx.data(), b.tx.size(), SIZE);
        signal residual = convolve(b.tx_bins, d_response, b.rx.size());
        for (size_t i = 0; i < residual.size(); i++)
            residual[i] = b.rx[i] - residual[i];
        tx_bins.push_back(&b.tx_bins);
        residuals.push_back(centred(std::move(residual)));
        left += sum_of_squares(residuals.back().data(), b.rx.size());
    }
    for (int step = first_step; step < MOST_STEPS && left > 0; step++) {
        const spectrum direction =
            step < 0 ? spectrum(SIZE, 1) : descent(tx_bins, residuals);
        std::vector<signal> changes;
        std::complex<double> cross = 0;
        double size = 0;
        for (size_t b = 0; b < residuals.size(); b++) {
            const int count = residuals[b].size();
            changes.push_back(centred(convolve(*tx_bins[b], direction, count)));
            const moments m = sum_moments(changes[b].data(), residuals[b].data(), count);
            cross += m.yx, size += m.xx;
        }
        const double gained = std::norm(cross) / size;
        if (!(gained > 0 && std::isfinite(gained)))
            break;
        const sample length(cross / size);
        for (int i = 0; i < SIZE; i++)
            d_response[i] += length * direction[i];
        for (size_t b = 0; b < residuals.size(); b++)
            for (size_t i = 0; i < changes[b].size(); i++)
                residuals[b][i] -= length * changes[b][i];
        if (step >= 0 && gained < 0.03 * left)
            break;
        left -= gained;
    }
    find_short_taps();
}

void reference_path::find_short_taps()
{
    const spectrum taps = inverse_fft(d_response);
    const auto at = [&](int lag) { return taps[(lag + SIZE) % SIZE]; };
    // Less than this is lost under the amplifier's distortion.
    const double negligible = 1e-4 * sum_of_squares(taps.data(), SIZE);
    int first = -ECHO_LEAD;
    for (double left = 0; first < 0 && (left += std::norm(at(first))) < negligible;)
        first++;
    d_reach = ECHO_TAIL;
    for (double left = 0; d_reach > 0 && (left += std::norm(at(d_reach))) < negligible;)
        d_reach--;
    d_short_taps.clear();
    if (const int spare = FIR_TAPS - (d_reach - first + 1); spare >= 0) {
        d_reach += spare / 2;
        for (int k = 0; k < FIR_TAPS; k++)
            d_short_taps.push_back(at(d_reach - k));
    }
}

signal reference_path::predict(const signal& tx)
{
    if (empty())
        return { tx.begin() + ECHO_TAIL, tx.end() - ECHO_LEAD };
    if (has_examples() && d_seen >= d_next_lesson)
        learn();
    if (!d_short_taps.empty()) {
        signal rx(tx.size() - MARGINS);
        complex_fir(&tx[ECHO_TAIL - d_reach], d_short_taps.data(), rx.data(), rx.size());
        return rx;
    }
    signal rx;
    rx.reserve(tx.size());
    for (size_t first = 0; first + MARGINS < tx.size(); first += HOP) {
        const int count = std::min<size_t>(SIZE, tx.size() - first);
        const signal part =
            convolve(forward_fft(&tx[first], count, SIZE), d_response, count - MARGINS);
        rx.insert(rx.end(), part.begin(), part.end());
    }
    return rx;
}

} // namespace gr::fdsic::kernel
