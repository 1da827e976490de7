// Where in frequency the transmitters put their power, frame by frame.
#pragma once

#include "kernel/basis/transmitter.h"

namespace gr::fdsic::kernel {

class tx_spectrum
{
public:
    explicit tx_spectrum(int inputs);

    // Call on the frames that are learnt from.
    void measure(transmitters& tx);
    void forget();

    int inputs() const { return d_inputs; }
    // share·conj(Z_a)·Z_b of the new parts, by bin and by band. Only for a ≥ b.
    const spectrum& product(int a, int b) const
    {
        return d_products[a * (a + 1) / 2 + b];
    }
    std::complex<double> band_product(int band, int a, int b) const;

    volk::vector<float> power = volk::vector<float>(BINS); // summed over the transmitters
    per_band<float> band_power{};
    per_band<float> band_bins{}; // how many bins that power fills
    int samples = 1;
    float mean_power = 0; // of a sample
    // Bands that hold tx itself. The others hold only its distortion and its image.
    per_band<bool> occupied{}, ever_occupied{};
    bool has_new_band = false;
    bool has_moved = false, has_hopped = false; // in this frame, and ever
    // Independent samples for each sample, in this frame and lately.
    float bandwidth = 1, usual_bandwidth = 1;

    // tx itself is heard at half the sample rate, as unfiltered OFDM is.
    bool reaches_edge = false;

    bool is_narrow() const { return usual_bandwidth < NARROW; }

private:
    int d_inputs, d_frames = 0;
    std::vector<spectrum> d_products;
    std::vector<per_band<sample>> d_band_products;
    per_band<bool> d_home{}; // where tx has been since it last moved
};

} // namespace gr::fdsic::kernel
