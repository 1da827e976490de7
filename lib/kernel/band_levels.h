// A power spectrum, band by band.
#pragma once

#include "kernel/frame.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

struct band_levels {
    per_band<float> power;
    per_band<float> bins; // how many that power fills
};

inline band_levels summarise(const float* power)
{
    band_levels levels;
    vectorised([=, &levels] {
        for (int band = 0; band < BANDS; band++) {
            const auto [sum, squares] = loop_sums(BAND_BINS, [=](int k) {
                const float value = power[band * BAND_BINS + k];
                return std::array{ value, value * value };
            });
            levels.power[band] = sum;
            levels.bins[band] = std::max(sum * sum / (squares + 1e-30f), 1.0f);
        }
    });
    return levels;
}

} // namespace gr::fdsic::kernel
