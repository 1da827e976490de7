// The weight of each band in a frame: one over the residual's power there.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

// How much louder a residual is while `signal` is on than over the whole frame; at least
// 1. A station that shares our slots is, and a spectrum does not show it.
float coincidence(const sample* residual, const sample* signal, int count);

class residual_noise
{
public:
    // Takes the spectrum of `count` residual samples, and returns it.
    const spectrum& transform(const sample* residual, int count);
    // Weighs that spectrum. Within a band, the bins count by `power`, which fills
    // `band_bins` of them: a narrow tx is disturbed only by what lies under it.
    void weigh(const float* power, const per_band<float>& band_bins, float coincidence);

    const spectrum& bins() const { return d_bins; }
    per_band<float> weight{};

private:
    taper d_window;
    spectrum d_signal = spectrum(BINS), d_bins = spectrum(BINS);
    per_band<float> d_noise{};
    int d_frames = 0;
};

} // namespace gr::fdsic::kernel
