// Follows a step in gain from the tile in which it falls, and tells it from a fault.
#pragma once

#include "kernel/basis/tx_spectrum.h"
#include "kernel/tile_fit.h"
#include <functional>

namespace gr::fdsic::kernel {

class gain_steps
{
public:
    struct frame {
        sample *prediction, *residual;
        int count;
        double power; // of the usual prediction
        // Gives the prediction from the new part of tx. Empty where all of tx is new.
        std::function<const sample*()> new_part;
    };

    // Classifies the tiles, mends them after each step, and returns the steps' product.
    std::complex<double> follow(const frame& f, frame_fit& fit, const tx_spectrum& bands);

private:
    double d_usual_noise = 0; // of recent tiles, with their gain mended
};

} // namespace gr::fdsic::kernel
