// The receiver's DC, told apart from a remote signal at the centre of the band.
#pragma once

#include "kernel/guard/tile_fit.h"

namespace gr::fdsic::kernel {

class dc_tracker
{
public:
    // The frame's residual has had `used` subtracted.
    void measure(const tile_fit& frame, sample used);
    // The value stays until the frames from now on show another beyond chance.
    void restart(sample expected);

    sample value() const { return d_value; }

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
    sample d_value, d_expected;
    bool d_ambiguous = false;
};

} // namespace gr::fdsic::kernel
