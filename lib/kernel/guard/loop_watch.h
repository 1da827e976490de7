// Under a tx that is a tone or a short loop, a signal with the same period looks just
// like a change of channel. When one appears all at once on a link that held still, it is
// taken for a remote station, and nothing is learnt until it goes.
#pragma once

#include "kernel/basis/transmitter.h"
#include "kernel/guard/tile_fit.h"

namespace gr::fdsic::kernel {

class loop_watch
{
public:
    // Before anything has been learnt from the frame.
    void measure(const transmitter& tx, const predicted_frame& frame, bool was_still);
    bool holds() const { return d_holds; }

private:
    double d_usual = 0, d_loudest = 0; // residual power: before the hold, and during it
    int d_unsteady = 0;                // frames to go, since tx changed
    bool d_holds = false;
};

} // namespace gr::fdsic::kernel
