// The calibration front end's formulas. fdsic_core/filters/window.py has their twins, for
// training.
#pragma once

#include "kernel/simd.h"
#include <cstdint>

namespace gr::fdsic::kernel {

// Mean power while transmitting: blocks are weighted by their energy, so gaps do not
// count.
class power_meter
{
public:
    static constexpr int BLOCK = 256;

    // Samples of the current block, in order.
    void add(const sample* tx, int count);
    // True when the block was so much louder than the history that the history is
    // dropped.
    bool end_block();
    double power() const;

private:
    double d_energy = 0, d_count = 0, d_peak = 0; // the open block
    double d_weighted = 0, d_weight = 0;          // the history
};

// β of the flat spectrum that has tx's correlation between neighbours, which is sinc(β).
double measure_bandwidth(const sample* tx, size_t count);

// d = ceil(1/β). A `bandwidth` of 0 is measured from tx.
int choose_stride(const sample* tx, size_t count, double bandwidth);

// At most 128 indices, a whole number of strides apart, spread over the window.
std::vector<int32_t> choose_examples(int length, int stride);

// The paper's eq. 14 over the examples, with ε and the floor relative to signal power.
std::complex<double> estimate_alpha(const sample* tx,
                                    const sample* rx,
                                    const std::vector<int32_t>& examples,
                                    double tx_power);

} // namespace gr::fdsic::kernel
