// One filter from the model.
#pragma once

#include "kernel/filter/echo_bank.h"
#include "kernel/filter/fir_bank.h"
#include "kernel/frame.h"

namespace gr::fdsic::kernel {

struct filter_design {
    std::vector<path_design> paths;
    sample dc;
    double predicted_residual; // the power that it is expected to leave
    double expected_error = 0; // the part of that which is not noise; 0 if unknown
    std::vector<echo_design> echoes = {};
};

class calibrated_filter
{
public:
    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    explicit calibrated_filter(const filter_design& design);

    // Without DC, and at most FRAME samples. Each tx is read from BEFORE ahead of them to
    // AFTER past them.
    void predict(const channel_pointers& tx, int count, sample* out) const;
    int taps() const;

    const sample dc;
    const double predicted_residual, expected_error;

private:
    std::vector<fir_bank> d_banks;
    std::vector<echo_bank> d_echoes;
};

} // namespace gr::fdsic::kernel
