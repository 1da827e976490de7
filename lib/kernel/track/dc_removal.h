// A receiver that takes out its own DC with one pole, as an N210 does by default:
//
//   rx[n] = heard[n] − removed[n]        removed[n + 1] = removed[n] + rate·rx[n]
//
// That gives each sample of the interference a tail far longer than the taps. What was
// removed of the prediction is put back, so the rest of the tracker sees no pole.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

class dc_removal
{
public:
    // One over the time constant in samples; 0 until a pole is beyond chance.
    double rate() const { return d_on ? d_rate : 0; }

    // Time passed, up to the end of the next frame.
    void advance(double samples, bool lost);
    // out = rx + what the receiver has removed of the frame's prediction.
    void restore(const sample* rx, const sample* prediction, int count, sample* out);
    // Call once the frame's prediction is final. `rx` is as it was received.
    void measure(const sample* rx, const sample* prediction, int count, sample dc);
    // This frame does not show the receiver, so it is not measured.
    void interrupt() { d_blocks.clear(); }

private:
    struct block {
        complex rx, summed,
            prediction; // means; `summed` is of rx's running sum from the start
        double length;
    };
    // Of one stretch, whose own estimate of the rate is gradient / information.
    struct fit {
        double gradient, information;
        complex last_removed;
    };

    fit fit_stretch() const;
    void conclude(const fit& fresh);

    std::vector<block> d_blocks; // of this stretch
    int d_length = 0;            // its samples

    // Over the stretches: the sums of g and i, and of their products.
    double d_g = 0, d_i = 0, d_gg = 0, d_gi = 0, d_ii = 0;
    int d_stretches = 0, d_rested = 0; // the latter in samples

    double d_rate = 0;
    complex d_removed, d_next_removed; // at the start of this frame and of the next
    bool d_on = false, d_in_step = false;
};

} // namespace gr::fdsic::kernel
