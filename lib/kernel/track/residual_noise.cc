#include "kernel/track/residual_noise.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int MEMORY_FRAMES = 8;
// The window leaks, so a band's weight may be at most this much above its neighbour's.
constexpr float STEEPEST = 16;
constexpr float DEEPEST = 1e-11; // of the interference: single precision's own noise
} // namespace

float coincidence(const sample* residual, const sample* signal, int count)
{
    // The peaks of a steady signal raise its own distortion, and must not count.
    constexpr int BLOCK = 256;
    constexpr double BY_PEAKS = 0.25;
    double both = 0, noise = 0, power = 0;
    for (int i = 0; i < count; i += BLOCK) {
        const int length = std::min(BLOCK, count - i);
        const double e = energy(residual + i, length), s = energy(signal + i, length);
        both += e * s / length, noise += e, power += s;
    }
    return std::max(both * count / (noise * power + 1e-60) - BY_PEAKS, 1.0);
}

const spectrum& residual_noise::transform(const sample* residual, int count)
{
    if (count != d_window.length)
        std::fill(d_signal.begin(), d_signal.end(), 0);
    d_window.shape_for_rx(count);
    each(count, [=, out = &d_signal[BEFORE], window = &d_window.weight[BEFORE]](int i) {
        put(out, i, at(residual, i) * window[i]);
    });
    forward_fft(d_signal, d_bins);
    return d_bins;
}

void residual_noise::weigh(const float* power,
                           const per_band<float>& band_bins,
                           float coincidence)
{
    per_band<float> now;
    vectorised([=, out = now.data(), bins = d_bins.data()] {
        for (int band = 0; band < BANDS; band++) {
            const auto [weighted, total] = loop_sums(BAND_BINS, [=](int k) {
                const int i = band * BAND_BINS + k;
                const float p = power[i] + 1e-15f;
                return std::array{ p * at(bins, i).norm(), p };
            });
            out[band] = weighted / total;
        }
    });
    d_frames = std::min(d_frames + 1, MEMORY_FRAMES);
    for (int band = 0; band < BANDS; band++) {
        const float measured = coincidence * now[band] / d_window.energy + DEEPEST,
                    bins = band_bins[band];
        // The mean follows at once where this frame departs from it by more than chance,
        // as when a remote station keys on.
        d_noise[band] = std::clamp(d_noise[band] + (measured - d_noise[band]) / d_frames,
                                   measured / (1 + 7 / std::sqrt(bins)),
                                   measured * (1.5f + 400 / (bins * bins)));
        weight[band] = 1 / d_noise[band];
    }
    for (int k = 1; k < BANDS + 8; k++) {
        float &up = weight[k % BANDS], &down = weight[(2 * BANDS - 1 - k) % BANDS];
        up = std::min(up, STEEPEST * weight[(k - 1) % BANDS]);
        down = std::min(down, STEEPEST * weight[(2 * BANDS - k) % BANDS]);
    }
}

} // namespace gr::fdsic::kernel
