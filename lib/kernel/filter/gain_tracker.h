// Follows a calibrated filter's gain, phase and frequency offset from tile to tile.
//
// Under a narrow tx, tiles are pooled until they hold enough independent samples.
#pragma once

#include "kernel/filter/drift_bank.h"
#include "kernel/gain_run.h"

namespace gr::fdsic::kernel {

class gain_tracker
{
public:
    gain_tracker();

    // With `cautious`, a remote station may be sending some of what tx does. The gain
    // then stays as calibrated, unless it was further off than that could make it.
    void set_cautious(bool cautious) { d_cautious = cautious; }
    // The gain was calibrated in quiet, so it moves only by what is beyond chance.
    void anchor() { d_anchored = true; }
    // The logarithm of the gain in the middle of the next tile, and its turn in a tile.
    std::complex<double> log_gain() const
    {
        return belief() * (d_bank.value() + d_ahead * d_bank.slope());
    }
    double turn() const { return belief() * d_bank.slope().imag(); }

    // Classifies a tile that was predicted with that gain, and learns from it if it fits.
    void measure(tile_fit& tile, double bandwidth);
    void advance(double tiles) { d_ahead += tiles; }
    // It keeps turning only with a frequency offset that is beyond doubt.
    void freeze();
    // A frequency offset belongs to the radio, so it outlives a filter.
    void inherit(const gain_tracker& other);

private:
    // The share of the bank's estimate that is applied.
    double belief() const
    {
        return d_cautious && !d_far_off ? 0 : d_anchored ? d_shown : 1;
    }
    void learn(const tile_fit& pooled, double bandwidth);

    drift_bank d_bank;
    double d_ahead = 0; // tiles since the bank's last measurement
    gain_run d_run;
    double d_usual_noise = 0; // of recent tiles that fitted
    double d_shown = 0;       // the share of that estimate that is beyond chance
    bool d_anchored = false, d_cautious = false, d_far_off = false;
};

} // namespace gr::fdsic::kernel
