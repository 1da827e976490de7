// tx's power: the scale that the amplifier's terms are formed at, and what is no signal.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

class tx_level
{
public:
    // Takes the next samples, and zeroes those that are not numbers or are lone spikes.
    // Returns true if the scale has been chosen anew, so that no old weight fits it.
    bool take(sample* tx, int count, bool may_rescale);
    // Only zeroes them.
    void clean(sample* tx, int count) const;

    float unit_power() const { return d_unit_power; }
    float scale() const { return d_unit_power > 0 ? 1 / std::sqrt(d_unit_power) : 0; }
    // The buffer holds samples far louder than the scale was chosen for.
    bool is_too_loud() const { return d_loud_samples > 0; }

private:
    float d_unit_power = 0, d_loud_frames = 0;
    double d_energy = 0, d_weighted = 0; // Σ level and Σ level², in unit powers
    int d_loud_samples = 0;              // until the last has left the buffer
};

} // namespace gr::fdsic::kernel
