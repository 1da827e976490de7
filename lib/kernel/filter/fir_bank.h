// A calibrated filter as the vector loops run it.
#pragma once

#include "kernel/simd.h"

namespace gr::fdsic::kernel {

// The path from one transmitter.
struct path_design {
    int input;
    std::vector<sample> mixes; // (FIRs, BRANCHES)
    std::vector<sample> taps;  // (FIRs, LAGS), from lag −MAX_LAG; zeros cost nothing
    sample image;
    double tx_power;
};

class fir_bank
{
public:
    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    explicit fir_bank(const path_design& design);

    // Fills w.prediction from the SPAN samples around one tile, or adds `onto` it.
    void predict(const sample* tx, bool onto, workspace& w) const
    {
        kernel::predict(tx, d_front, d_linear, d_nonlinear, onto, w);
    }
    int taps() const;

    int input;

private:
    tx_front d_front;
    std::vector<tap> d_linear;
    std::vector<fir> d_nonlinear;
};

} // namespace gr::fdsic::kernel
