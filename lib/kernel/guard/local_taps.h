// Under a tx that hops or sweeps, the taps are always behind what moves: a band is seen
// only when tx returns to it. A few taps, fitted to each short stretch of the residual,
// take that error out of the output.
//
// They would also take a part of a remote signal, and all of a remote chirp that falls on
// ours. So they are used only where they explain more than any such signal has lately
// had.
#pragma once

#include "kernel/track/learner.h"

namespace gr::fdsic::kernel {

class local_taps
{
public:
    // What the `kept` transmitters explain is left in.
    local_taps(double rate_hz, std::vector<int> kept)
        : d_rate_hz(rate_hz), d_kept(std::move(kept))
    {
    }

    // `bandwidth` is that of tx in this frame. Returns whether anything was taken.
    bool mend(const channel& state,
              const transmitters& tx,
              double bandwidth,
              sample* residual,
              int count);
    // A frame has gone by without it.
    void interrupt() { d_held = 0; }

private:
    void note_unexplained(double power, double stretches);

    double d_rate_hz;
    std::vector<int> d_kept;
    spectrum d_past = spectrum(FRAME); // the residual as it came
    int d_held = 0;                    // of its last samples
    // The power that they leave: over the last stretches, and the highest of late.
    double d_recent = 0, d_highest = 0;
    double d_stretches = 0;
    int d_unfitted = 0; // frames
};

} // namespace gr::fdsic::kernel
