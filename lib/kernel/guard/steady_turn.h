// A frequency offset under a tx so narrow that one frame cannot show a step in gain.
//
// Each frame still gives rx's phase against tx. A weaker signal cannot carry that far,
// and a louder one does not carry it steadily, unless it is a carrier close to
// tx's. An offset lasts, so once a long run has confirmed the state's, it is not sought
// again, and such a carrier cannot take its place.
#pragma once

#include "kernel/guard/tile_fit.h"
#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

class steady_turn
{
public:
    // Gives the state the turn that it has missed, if any, and returns whether it did.
    bool follow(const predicted_frame& frame, const transmitter& tx, channel& state);
    void advance(double samples) { d_since += samples; }

private:
    complex d_last;     // Σ rx·conj(tx)
    double d_since = 0; // samples
    // Over a run of frames: the sums of the turns between them, and of their squares.
    double d_sum = 0, d_squares = 0;
    int d_frames = 0;
    bool d_confirmed = false;
};

} // namespace gr::fdsic::kernel
