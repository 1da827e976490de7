// Changes of the whole gain that are too large and sudden to wait for: a step, or a
// frequency offset that turns rx within a frame. They take effect from their own tile.
#pragma once

#include "kernel/guard/tile_fit.h"
#include "kernel/track/learner.h"

namespace gr::fdsic::kernel {

class jumps
{
public:
    // Mends the state and the frame, and marks the tiles that fit at no gain. `usual` is
    // the residual's power before. Returns the product of the steps.
    complex follow(predicted_frame& frame,
                   channel& state,
                   const transmitters& tx,
                   double bandwidth,
                   double usual);

    void advance(double samples) { d_since += samples; }

private:
    double d_since = INFINITY; // samples from the last step to the end of the frame
    double d_turn = 0;         // radians a sample, that the last step made up for
};

} // namespace gr::fdsic::kernel
