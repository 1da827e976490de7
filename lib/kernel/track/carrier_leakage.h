// A mixer lets some of its carrier through. That is part of rx's DC, until a frequency
// offset moves it away: then it is a second DC, which turns and scales as the
// interference does.
#pragma once

#include "kernel/track/channel.h"
#include "kernel/track/dc_tracker.h"

namespace gr::fdsic::kernel {

class carrier_leakage
{
public:
    // tx has been turned by so many radians a sample, to where rx is tuned.
    explicit carrier_leakage(double turn) : d_turn(turn) {}

    // Time passed, up to the end of the next frame.
    void advance(double samples)
    {
        d_phase = std::remainder(d_phase + d_turn * samples, 2 * M_PI);
    }
    // Call before each frame.
    void follow(const channel& state, int count);
    // The state has been cleared, and with it the phase that this is measured against.
    void restart() { d_mean.restart(0); }
    bool is_on() const { return d_on; }
    void remove(const sample* rx, int count, sample* out) const;
    // `residual` has had it removed.
    void measure(const sample* residual, int count);

private:
    double d_turn, d_phase = 0;
    bool d_on = false;
    sample d_used;
    dc_tracker d_mean;
    spectrum d_phasor = spectrum(FRAME), d_turned_back = spectrum(FRAME);
};

} // namespace gr::fdsic::kernel
