// Follows a step in gain from the tile in which it falls, and tells it from a fault.
#pragma once

#include "kernel/basis/tx_spectrum.h"
#include "kernel/track/predicted_frame.h"

namespace gr::fdsic::kernel {

class gain_steps
{
public:
    // Classifies the tiles, mends them after each step, and returns the steps' product.
    std::complex<double>
    follow(const predicted_frame& f, frame_fit& fit, const tx_spectrum& bands);

private:
    double d_usual_noise = 0; // of recent tiles, with their gain mended
};

} // namespace gr::fdsic::kernel
