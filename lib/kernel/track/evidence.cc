#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

void evidence::measure(transmitters& tx,
                       const tx_spectrum& bands,
                       const sample* residual,
                       int count,
                       const sample* delay)
{
    const sample* error = noise.transform(residual, count).data();
    float together = 1;
    for (const auto& transmitter : tx)
        together = std::max(
            together, coincidence(residual, transmitter->samples() + BEFORE, count));
    noise.weigh(bands.power.data(), bands.band_bins, together);
    if (delay) {
        each(BINS, [=, out = d_undelayed.data()](int i) {
            put(out, i, at(error, i) * at(delay, i).conj());
        });
        error = d_undelayed.data();
    }
    double surprise = 0, expected = 0;
    for (size_t a = 0; a < tx.size(); a++) {
        const sample* novel = tx[a]->novel().data();
        vectorised([=, out = gradient[a].data(), totals = band_gradient[a].data()] {
            for (int band = 0; band < BANDS; band++) {
                const float weight = noise.weight[band];
                const auto [re, im] = loop_sums(BAND_BINS, [=](int k) {
                    const int i = band * BAND_BINS + k;
                    const cx value = at(novel, i).conj() * at(error, i) * weight;
                    put(out, i, value);
                    return std::array{ value.re, value.im };
                });
                totals[band] = { re, im };
            }
        });
    }
    for (int band = 0; band < BANDS; band++) {
        double squared = 0, information = 1e-30;
        for (size_t a = 0; a < tx.size(); a++) {
            squared += std::norm(std::complex<double>(band_gradient[a][band]));
            information += bands.band_product(band, a, a).real() * noise.weight[band];
        }
        band_surprise[band] = bands.occupied[band] ? squared / (BINS * information) : 0;
        surprise += band_surprise[band], expected += bands.occupied[band];
    }
    is_calm =
        surprise < expected + 4 * std::sqrt(expected) + 4 + 0.1 * bands.bandwidth * count;
}

void tap_transform::to_bins(const tap_array& taps, spectrum& bins)
{
    each(EARLY_TAPS,
         [&taps, out = &d_padded[bin_of_tap(0)]](int i) { put(out, i, taps[i]); });
    each(TAPS - EARLY_TAPS,
         [&taps, out = d_padded.data()](int i) { put(out, i, taps[EARLY_TAPS + i]); });
    forward_fft(d_padded, bins);
}

void tap_transform::to_taps(const spectrum& bins, tap_array& taps)
{
    inverse_fft(bins, d_lags);
    each(EARLY_TAPS, [&taps, in = &d_lags[bin_of_tap(0)]](int i) {
        taps.set(i, at(in, i) * (1.0f / BINS));
    });
    each(TAPS - EARLY_TAPS, [&taps, in = d_lags.data()](int i) {
        taps.set(EARLY_TAPS + i, at(in, i) * (1.0f / BINS));
    });
}

void shift(tap_array& taps, int by)
{
    const tap_array old = taps;
    for (int i = 0; i < TAPS; i++)
        taps.set(i, i + by >= 0 && i + by < TAPS ? old[i + by] : cx{ 0, 0 });
}

} // namespace gr::fdsic::kernel
