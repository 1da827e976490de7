// The receiver's DC, told apart from a remote signal at the centre of the band.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

class dc_tracker
{
public:
    // `residual` has had `used` subtracted.
    void measure(const sample* residual, int count, sample used);
    // The value stays until a new one is mature.
    void restart();

    sample value() const { return d_value; }
    // A long calibration window knows more until then.
    bool is_mature() const { return d_frames >= 16; }
    // Some of the mean may be a remote station's carrier, and is left in.
    bool is_ambiguous() const { return d_ambiguous; }

private:
    void watch_for_step(complex mean);
    void conclude();

    // Weighted means: of each frame's mean, its power, its product with the last one's,
    // and of the samples' squares and power.
    complex d_mean, d_last, d_square;
    double d_mean_power = 0, d_lagged = 0, d_power = 0;
    double d_weight = 0, d_squared_shares = 0;
    int d_frames = 0;
    complex d_block_sum, d_last_step;
    double d_block_power = 0;
    int d_block_frames = 0, d_away_blocks = 0, d_keyed_blocks = 0;
    sample d_value;
    bool d_ambiguous = false, d_restarted = false;
};

} // namespace gr::fdsic::kernel
