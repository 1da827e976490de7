// The short part of a filter: FIRs over 14 functions of tx.
// fdsic_core/filters/basis.py forms the same signals.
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
    static constexpr int BRANCHES = 14, MAX_LAG = 32, LAGS = 2 * MAX_LAG + 1;

    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    explicit fir_bank(const path_design& design);

    // Adds `count` samples to `out`. Reads tx for MARGIN samples on each side of them.
    void add_prediction(const sample* tx, int count, sample* out) const;
    int taps() const;

    int input;

private:
    class tile;
    struct term {
        int index; // a branch, or a lag
        sample weight;
    };
    struct fir {
        std::vector<term> mix, taps;
    };

    float d_scale;
    sample d_image;
    std::vector<fir> d_firs;
};

} // namespace gr::fdsic::kernel
