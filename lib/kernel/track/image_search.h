// Finds the rate at which an I/Q image turns.
//
// An image is conj(tx), so the residual times tx has a line at that rate.
#pragma once

#include "kernel/frame.h"
#include <optional>

namespace gr::fdsic::kernel {

class image_search
{
public:
    struct line {
        double turn, deviation; // radians a sample
        double gain;            // of conj(tx) in the residual
    };

    // Frames must follow each other. `bandwidth` is tx's share of the sample rate.
    std::optional<line>
    add(const sample* residual, const sample* tx, int count, double bandwidth);
    void restart() { d_filled = 0, d_tx_energy = d_energy = 0; }

private:
    std::optional<line> conclude(double bandwidth);

    spectrum d_product = spectrum(BINS), d_sums = spectrum(BINS), d_bins = spectrum(BINS);
    int d_filled = 0;
    double d_tx_energy = 0, d_energy = 0;
};

} // namespace gr::fdsic::kernel
