// Under a tx that hops or sweeps, the taps are always behind what moves: a band is seen
// only when tx returns to it. A few taps, fitted to each short stretch of the residual,
// take that error out of the output. Their lags are those at which it has lately been.
//
// They would also take a part of a remote signal, and all of a remote chirp that falls on
// ours. So they are used only where they explain more than any such signal has lately
// had.
#pragma once

#include "kernel/guard/tile_fit.h"
#include "kernel/track/learner.h"

namespace gr::fdsic::kernel {

// Least squares of `residual` on the signals, over `count` samples from `first`.
struct stretch_fit {
    stretch_fit(const std::vector<const sample*>& signals,
                const sample* residual,
                int first,
                int count);

    int first, count;
    Eigen::VectorXcd gains;
    double explained;    // power
    Eigen::VectorXd own; // the power that each signal adds to all the others
};

class local_taps
{
public:
    // What the `kept` transmitters explain is left in.
    local_taps(double rate_hz, std::vector<int> kept)
        : d_rate_hz(rate_hz), d_kept(std::move(kept))
    {
    }

    // `bandwidth` is that of tx in this frame. Returns whether anything was taken from
    // the frame's residual.
    bool mend(const channel& state,
              const transmitters& tx,
              double bandwidth,
              bool had_quiet,
              predicted_frame& frame);
    void advance(double samples) { d_stayed += samples; }
    // A frame has gone by without it.
    void interrupt() { d_held = 0; }

private:
    struct tap {
        int input, lag;
        bool image;   // it is on the conjugate, whose band has an error of its own
        double worth; // the power that it has lately added to what the others explain
    };

    // Under the last FRAME samples of rx.
    const sample* signal(const tap& t) const
    {
        return &d_sent[t.input][t.image][BEFORE - t.lag];
    }
    std::vector<stretch_fit> fit(const transmitters& tx, double bandwidth, int count);
    void subtract(const stretch_fit& stretch, predicted_frame& frame, bool from_output);
    void note_unexplained(double power, double stretches);
    void replace_a_tap(const transmitters& tx, int reach);

    double d_rate_hz;
    std::vector<int> d_kept;
    double d_stayed = INFINITY; // samples, for which tx has not moved
    // Each tx's main path and its image, and then the worthiest first.
    std::vector<tap> d_taps;
    std::vector<std::array<spectrum, 2>> d_sent; // by each tx as samples, and the image
    // The residual as it came, and as the taps leave it in the frames that they fit.
    spectrum d_past = spectrum(FRAME), d_left = spectrum(FRAME);
    int d_held = 0;       // of its last samples
    int d_unsearched = 0; // samples that have been fitted with these lags
    // The power that they leave: over the last stretches, and the highest of late.
    double d_recent = 0, d_highest = 0;
    double d_stretches = 0;
    int d_unfitted = 0; // frames
};

} // namespace gr::fdsic::kernel
