// Turns frames' evidence into a measurement of each tap's error, for the moving echoes.
#pragma once

#include "kernel/track/moving_echoes.h"

namespace gr::fdsic::kernel {

using band_values = split_array<BANDS, 0, double>;

class tap_errors
{
public:
    explicit tap_errors(int inputs);

    // True once the frames added hold enough independent samples. Fewer would let a
    // narrow remote signal predict itself, and pass for an echo.
    bool add(const tx_spectrum& bands, const evidence& frame, int count, float frames);
    float frames() const { return d_frames; }
    // The still channel has already made this correction.
    void allow_for(const std::vector<spectrum>& step);
    // One for each input. Begins the next.
    const std::vector<moving_echoes::measurement>& take();
    // 1 in bands that were not measured lately, less beside those that were, and there 0.
    per_band<float> unsounded() const;
    // The recent share of measurements in which each band held tx.
    const per_band<float>& sounded() const { return d_sounded; }
    void clear() { d_frames = 0; }

private:
    void invert(const per_band<double>& loading, const per_band<double>& heeded);
    moving_echoes::band_filter design_passband();
    double variance(int input, const per_band<double>& loading) const;

    int d_inputs;
    std::vector<spectrum> d_gradient;
    // For each pair of inputs: the mean over a band's bins, and that matrix's inverse.
    std::vector<band_values> d_information, d_inverse;
    per_band<float> d_peak{}; // the information where it is densest, over all inputs
    per_band<float> d_surprise{};
    per_band<bool> d_occupied{};
    per_band<float> d_sounded{};
    float d_frames = 0, d_independent = 0, d_samples = 0;
    double d_usual_level = 0;
    int d_measurements = 0;

    std::vector<moving_echoes::measurement> d_measured;
    tap_transform d_transform;
    spectrum d_scratch = spectrum(BINS);
    spectrum d_band_gain = spectrum(BANDS), d_band_lags = spectrum(BANDS);
};

} // namespace gr::fdsic::kernel
