// Follows a calibrated filter's gain, phase and frequency offset from tile to tile.
#pragma once

#include "kernel/filter/drift_bank.h"
#include "kernel/tile_fit.h"

namespace gr::fdsic::kernel {

class gain_tracker
{
public:
    gain_tracker();

    // With `cautious`, a remote signal may resemble tx for longer than a tile. The gain
    // then stays as calibrated, until it is further off than such a signal could make it.
    void set_cautious(bool cautious) { d_cautious = cautious; }
    bool is_cautious() const { return !follows(); }
    // The logarithm of the gain in the middle of the next tile, and its turn in a tile.
    std::complex<double> log_gain() const { return follows() ? d_bank.value() : 0; }
    double turn() const { return follows() ? d_bank.slope().imag() : 0; }

    // Classifies a tile that was predicted with that gain, and learns from it if it fits.
    void measure(tile_fit& tile);
    void advance(double tiles) { d_bank.advance(tiles); }
    // It keeps turning only with a frequency offset that is beyond doubt.
    void freeze();
    // A frequency offset belongs to the radio, so it outlives a filter.
    void inherit(const gain_tracker& other);

private:
    bool follows() const { return !d_cautious || d_far_off; }

    drift_bank d_bank;
    double d_usual_noise = 0; // of recent tiles that fitted
    bool d_cautious = false, d_far_off = false;
};

} // namespace gr::fdsic::kernel
