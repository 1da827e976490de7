// The long part of a filter: one amplifier, heard through the whole room.
// fdsic_core/filters/echoes.py is its twin.
#pragma once

#include "kernel/basis/amplifier.h"

namespace gr::fdsic::kernel {

struct echo_design {
    int input;
    std::vector<sample> taps; // (2, TAPS) from lag −EARLY_TAPS, for each sampling phase
    std::vector<sample> curves; // (2, ORDERS + 1)
    std::vector<sample> memory; // (MEMORY_TERMS)
    sample image, rx_image;
    double tx_power;
};

class echo_bank
{
public:
    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    explicit echo_bank(const echo_design& design);

    // Adds `count` samples to `out`, at most FRAME. Reads tx from BEFORE ahead of them to
    // AFTER past them.
    void add_prediction(const sample* tx, int count, sample* out) const;

    int input;

private:
    float d_scale;
    iq_image d_image;
    sample d_rx_image;
    amplifier_curve d_curve;
    spectrum d_whole = spectrum(BINS), d_half = spectrum(BINS); // responses
};

} // namespace gr::fdsic::kernel
