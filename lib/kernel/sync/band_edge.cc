#include "kernel/sync/band_edge.h"

#include "kernel/sync/transform.h"
#include "kernel/vectorised.h"
#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
constexpr int MEMORY_BLOCKS = 2048, LONGEST = 1024; // samples of a burst that are used
constexpr int FEWEST_BLOCKS = 16;
constexpr int EAGER_BURSTS = 128, THEN_EVERY = 16;
constexpr double SIGNIFICANT = 2.5; // nats, on average over the bins; chance gives 1
// Of the mean power density. A fainter edge matters less than the correction would leak.
constexpr double FAINTEST = 3e-3;
// Where the path has a null, the correction is held to about the resampler's own gain.
constexpr double NULL_DEPTH = 0.1;

float hann(double place) { return 0.5 + 0.5 * std::cos(M_PI * place); }
} // namespace

void band_edge::observe(const sample* tx, const signal& rx, double fraction, complex gain)
{
    const int length = std::min<int>(rx.size(), LONGEST);
    if (length < SIZE || (++d_bursts > EAGER_BURSTS && d_bursts % THEN_EVERY != 0))
        return;
    static const auto window = [] {
        std::array<float, SIZE> weights;
        for (int i = 0; i < SIZE; i++)
            weights[i] = hann((2.0 * i + 1) / SIZE - 1);
        return weights;
    }();
    const auto transform = [](const sample* block) {
        std::array<sample, SIZE> tapered;
        std::transform(block,
                       block + SIZE,
                       window.begin(),
                       tapered.begin(),
                       std::multiplies<sample>());
        return forward_fft(tapered.data(), SIZE, SIZE);
    };
    signal shifted; // formed only for a burst that reaches the edge
    const complex apart = 1.0 - std::polar(1.0, 2 * M_PI * fraction);
    constexpr double KEPT = 1 - 1.0 / MEMORY_BLOCKS;
    for (int first = 0; first + SIZE <= length; first += SIZE / 2) {
        const spectrum plain = transform(tx + first);
        if (!(sum_of_squares(&plain[SIZE / 2 - SIDE], LEARNT_BINS) / LEARNT_BINS >
              FAINTEST * sum_of_squares(plain.data(), SIZE) / SIZE))
            continue;
        if (shifted.empty()) {
            shifted.resize(length);
            resample(tx, fraction, shifted.data(), length);
        }
        const spectrum delayed = transform(&shifted[first]),
                       heard = transform(&rx[first]);
        for (int k = 0, bin = SIZE / 2 - SIDE; k < LEARNT_BINS; k++, bin++) {
            const complex u = delayed[bin], r = complex(heard[bin]) / gain,
                          v = complex(plain[bin]) * apart *
                              std::polar(1.0, -2 * M_PI * bin / SIZE * fraction);
            bin_sums& s = d_sums[k];
            s = { KEPT * s.uu + std::norm(u),     KEPT * s.vv + std::norm(v),
                  KEPT * s.rr + std::norm(r),     KEPT * s.uv + std::conj(u) * v,
                  KEPT * s.ur + std::conj(u) * r, KEPT * s.vr + std::conj(v) * r };
        }
        d_blocks = KEPT * d_blocks + 1;
    }
    if (d_blocks >= FEWEST_BLOCKS)
        solve();
}

void band_edge::solve()
{
    double evidence = 0;
    for (int k = 0; k < LEARNT_BINS; k++) {
        const bin_sums& s = d_sums[k];
        // What is left of v and of rx, once u has explained all it can.
        const double vv = s.vv - std::norm(s.uv) / s.uu,
                     rr = s.rr - std::norm(s.ur) / s.uu;
        const complex vr = s.vr - std::conj(s.uv) * s.ur / s.uu;
        const double nats = -(d_blocks - 2) * std::log1p(-std::norm(vr) / (vv * rr));
        d_correction[k] = 0;
        if (!(vv > 1e-3 * s.vv && nats > 1 && std::isfinite(nats)))
            continue;
        const complex g = vr / vv * (1 - 1 / nats), h = (s.ur - s.uv * g) / s.uu;
        d_correction[k] =
            sample(g * std::conj(h) / (std::norm(h) + NULL_DEPTH * std::norm(g)));
        evidence += nats;
    }
    d_matters = evidence > SIGNIFICANT * LEARNT_BINS;
}

std::shared_ptr<const complex_taps> band_edge::resampler(double fraction) const
{
    if (!d_matters || fraction == 0)
        return nullptr;
    spectrum bins(SIZE);
    const sample apart((1.0 - std::polar(1.0, 2 * M_PI * fraction)) / double(SIZE));
    fill_phasor(&bins[SIZE / 2 - SIDE],
                LEARNT_BINS,
                std::polar(1.0, -2 * M_PI * (0.5 - double(SIDE) / SIZE) * fraction),
                -2 * M_PI / SIZE * fraction);
    for (int k = 0; k < LEARNT_BINS; k++)
        bins[SIZE / 2 - SIDE + k] *= d_correction[k] * apart;
    const spectrum lags = inverse_fft(bins);
    const fir_taps plain = resampler_taps(fraction);
    auto taps = std::make_shared<complex_taps>();
    for (int k = 0, lag = RESAMPLER_REACH; k < FIR_TAPS; k++, lag--) {
        // Only the last quarter is tapered, since the correction needs its tails.
        const double beyond =
            std::max(4.0 * std::abs(lag) / (RESAMPLER_REACH + 1) - 3, 0.0);
        (*taps)[k] = plain[k] + lags[(lag + SIZE) % SIZE] * hann(beyond);
    }
    return taps;
}

} // namespace gr::fdsic::kernel
