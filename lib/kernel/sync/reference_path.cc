#include "kernel/sync/reference_path.h"

#include "kernel/priors.h"
#include "kernel/sync/transform.h"

namespace gr::fdsic::kernel {

namespace {
// The taps' own error counts as noise in an example. So it is learnt from again, with
// more weight, each time that a solve has halved its residual.
constexpr int MOST_ROUNDS = 4;
// Of the interference. An error that is smaller is lost under the amplifier's distortion.
constexpr double FLOOR = 1e-6;
// Where the path has a null, G / H is held to about the resampler's own gain.
constexpr float NULL_DEPTH = 0.1;
// Of tx's power. A fainter edge matters less than its correction would leak.
constexpr float FAINTEST_EDGE = 2e-3;
constexpr double COMPRESSION_VARIANCE = 0.01; // a priori
constexpr double FAINTEST_ECHO = 1e-4;   // of the path's power, to disturb the next burst
constexpr double KEPT_COMPRESSION = 0.9; // of its information, at each example
// An error of this share of the interference, beyond chance, means that the path has
// changed.
constexpr double STALE = 1e-4, KEPT_IF_STALE = 0.2;
constexpr int RATIO_BINS = 256;

// bins *= exp(−j·2π·f·φ) − exp(−j·2π·(f − 1)·φ), for f from 0 to 1.
void take_alias_difference(spectrum& bins, double fraction)
{
    spectrum factor(bins.size());
    fill_phasor(factor.data(),
                bins.size(),
                1.0 - std::polar(1.0, 2 * M_PI * fraction),
                -2 * M_PI / bins.size() * fraction);
    multiply(bins, bins, factor, { 0, int(bins.size()) });
}

// Gives a buffer the weights in time and in frequency that the example's error has.
void weigh(const spectrum& samples, const evidence& example, spectrum& out)
{
    spectrum windowed(BINS);
    for (int i = example.window.first(); i < END; i++)
        windowed[i] = samples[i] * example.window.weight[i];
    forward_fft(windowed, out), scale_bands(out, example.whitening);
}
} // namespace

// The drive is bounded, so a peak that was never seen cannot explode.
spectrum reference_path::distortion_of(const sample* tx, int count) const
{
    spectrum term(count);
    each(count, [=, out = term.data(), knee = 4 * d_power, mean = d_mean_drive](int i) {
        const cx x = at(tx, i);
        put(out, i, x * (x.norm() / (x.norm() + knee) - mean));
    });
    return term;
}

// With no taps, the interference itself would pass for noise. So they begin as a gain.
void reference_path::begin(const sample* tx, const sample* rx, int count)
{
    const float own = energy(tx, count) + 1e-30f;
    d_still.take_over(0,
                      Eigen::VectorXcd::Ones(1),
                      0,
                      spectrum(BINS, 1),
                      correlation(rx, tx, count) / own);
    d_power = own / count, d_mean_drive = 0;
    d_mean_drive = correlation(distortion_of(tx, count).data(), tx, count).real() / own;
}

void reference_path::learn(const signal& tx,
                           double fraction,
                           const signal& rx,
                           bool urgent)
{
    // As a frame: rx ends at END, and so does the tx that it holds.
    const int count = std::min<int>(rx.size(), FRAME), first = END - count;
    const int from = first - ECHO_TAIL, span = ECHO_TAIL + count + ECHO_LEAD;
    spectrum plain(BINS), shifted(BINS), edge(BINS), bins(BINS), term(BINS);
    std::copy_n(tx.begin(), span, &plain[from]);
    resample(&plain[from], fraction, &shifted[from], span);
    if (d_still.taps(0).isZero(0))
        begin(&shifted[first], rx.data(), count);
    const spectrum distortion = distortion_of(shifted.data(), BINS);
    forward_fft(plain, edge);
    if (energy(&edge[EDGE_BINS.first], EDGE_BINS.end - EDGE_BINS.first) <
        FAINTEST_EDGE * energy(edge.data(), BINS))
        plain = edge = spectrum(BINS);
    take_alias_difference(edge, fraction);
    transmitters source(1);
    source[0].take(&shifted[first - BEFORE], count, true);
    source[0].set_amplifier(amplifier_curve(), {});

    const double least_noise = FLOOR * energy(rx.data(), count) / count;
    double before = HUGE_VAL;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        term = shifted, add_scaled(term, distortion, d_compression),
        forward_fft(term, bins);
        multiply(bins, bins, d_still.response()[0]);
        add_product(bins, edge, d_still.response()[1], 1, EDGE_BINS);
        spectrum residual = inverse_fft(bins);
        for (int i = 0; i < count; i++)
            residual[first + i] = rx[i] - residual[first + i] / float(BINS);
        // A known noise makes the weights even in time. Otherwise the taps' own error at
        // a burst's edges would hide those.
        evidence example(1);
        const double left = energy(&residual[first], count);
        if (!(left < std::exchange(before, left) / 2) ||
            !example.measure(residual, count, source, { 0 }, least_noise, 0.0))
            return;
        weigh(distortion, example, term), multiply(term, term, d_still.response()[0]);
        d_information = KEPT_COMPRESSION * d_information + energy(term.data(), BINS);
        const complex change =
            complex(correlation(example.error.data(), term.data(), BINS)) /
            (d_information + 1 / COMPRESSION_VARIANCE);
        d_compression += change, add_scaled(example.error, term, -change);

        weigh(shifted, example, example.branch(0)),
            weigh(plain, example, example.branch(1));
        take_alias_difference(example.branch(1), fraction);
        if (!add(example, urgent))
            return;
        solve();
    }
}

// Returns whether a solve is due. The review takes no echo for a mover, so where echoes
// have moved most of the past is forgotten instead.
bool reference_path::add(const evidence& example, bool urgent)
{
    d_still.add_whole(example);
    const bool due = urgent || d_still.is_due();
    const review_result found = d_still.review({ motion_views(1),
                                                 example.whitening,
                                                 HIGHEST_FLOOR,
                                                 example.window.count,
                                                 HIGHEST_FLOOR });
    const bool stale = found.excess > STALE;
    if (stale && !urgent)
        d_still.discount(KEPT_IF_STALE, band_levels(1));
    return due || stale;
}

void reference_path::solve()
{
    d_still.solve(NEGLIGIBLE * HIGHEST_FLOOR);
    d_responses.clear(), d_edge_ratio.clear();
    const Eigen::VectorXd powers = d_still.taps(0).cwiseAbs2();
    const double faintest = FAINTEST_ECHO * powers.sum();
    for (d_reach = ECHO_TAIL; d_reach > 0 && powers[EARLY_TAPS + d_reach] <= faintest;)
        d_reach--;
    if (d_still.taps(1).isZero(0))
        return;
    d_edge_ratio.resize(RATIO_BINS);
    constexpr int STRIDE = BINS / RATIO_BINS;
    for (int bin = EDGE_BINS.first; bin < EDGE_BINS.end; bin += STRIDE) {
        const sample *h = &d_still.response()[0][bin - STRIDE],
                     *g = &d_still.response()[1][bin - STRIDE];
        d_edge_ratio[bin / STRIDE] =
            correlation(g, h, 2 * STRIDE) /
            (energy(h, 2 * STRIDE) + NULL_DEPTH * energy(g, 2 * STRIDE) + 1e-30f);
    }
}

signal reference_path::predict(const signal& tx)
{
    if (d_still.count() == 0)
        return { tx.begin() + ECHO_TAIL, tx.end() - ECHO_LEAD };
    const int size = transform_size(tx.size());
    spectrum& response = d_responses[size];
    if (response.empty()) {
        signal taps(size);
        for (int lag = -ECHO_LEAD; lag <= ECHO_TAIL; lag++)
            taps[(lag + size) % size] = d_still.taps(0)[EARLY_TAPS + lag] / double(size);
        response = forward_fft(taps.data(), size, size);
    }
    signal sent = tx;
    add_rotated(distortion_of(tx.data(), tx.size()).data(),
                sample(d_compression),
                0,
                sent.data(),
                tx.size());
    spectrum bins = forward_fft(sent.data(), sent.size(), size);
    multiply(bins, bins, response, { 0, size });
    const spectrum rx = inverse_fft(bins);
    return { &rx[ECHO_TAIL], &rx[tx.size() - ECHO_LEAD] };
}

std::shared_ptr<const complex_taps> reference_path::resampler(double fraction) const
{
    if (d_edge_ratio.empty() || fraction == 0)
        return nullptr;
    spectrum bins = d_edge_ratio;
    take_alias_difference(bins, fraction);
    const spectrum lags = inverse_fft(bins);
    const fir_taps plain = resampler_taps(fraction);
    auto taps = std::make_shared<complex_taps>();
    for (int k = 0, lag = RESAMPLER_REACH; k < FIR_TAPS; k++, lag--) {
        // Only the last quarter is tapered, since the correction needs its tails.
        const double beyond =
            std::max(4.0 * std::abs(lag) / (RESAMPLER_REACH + 1) - 3, 0.0);
        const float weight = (1 + std::cos(M_PI * beyond)) / (2 * RATIO_BINS);
        (*taps)[k] = plain[k] + lags[(lag + RATIO_BINS) % RATIO_BINS] * weight;
    }
    return taps;
}

} // namespace gr::fdsic::kernel
