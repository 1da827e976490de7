// What one frame's residual says about the taps into one receiver.
#pragma once

#include "kernel/basis/tx_spectrum.h"
#include "kernel/track/residual_noise.h"
#include "kernel/track/toeplitz.h"

namespace gr::fdsic::kernel {

struct evidence {
    explicit evidence(int inputs)
        : gradient(inputs, spectrum(BINS)), band_gradient(inputs)
    {
    }

    // `residual` is in the tracker's units, in which the interference is about 1. `delay`
    // is the spectrum of one that follows the taps, if there is any.
    void measure(transmitters& tx,
                 const tx_spectrum& bands,
                 const sample* residual,
                 int count,
                 const sample* delay);

    residual_noise noise;
    // weight·conj(Z)·E for each input: on average, the information times the error.
    std::vector<spectrum> gradient;
    std::vector<per_band<sample>> band_gradient;
    // In the bands that tx occupies: about 1 while the residual has nothing to do with
    // tx.
    per_band<float> band_surprise{};
    // False when a tenth of the residual in tx's bands is an error of the nearer taps.
    bool is_calm = false;

private:
    spectrum d_undelayed = spectrum(BINS);
};

// For taps that are counted from the earliest.
class tap_transform
{
public:
    void to_bins(const tap_array& taps, spectrum& bins);
    void to_taps(const spectrum& bins, tap_array& taps);

private:
    spectrum d_padded = spectrum(BINS), d_lags = spectrum(BINS);
};

// Each tap moves `by` places earlier.
void shift(tap_array& taps, int by);

} // namespace gr::fdsic::kernel
