// The receiver's DC, told apart from a remote signal at the centre of the band.
#pragma once

#include "kernel/simd.h"

namespace gr::fdsic::kernel {

class dc_tracker
{
public:
    // `residual` has had `used` subtracted.
    void measure(const sample* residual, int count, sample used);
    void restart() { *this = {}; }

    sample value() const { return d_value; }
    // A long calibration window knows more until then.
    bool is_mature() const { return d_frames >= 16; }
    // Some of the mean may be a remote station's carrier, and is left in.
    bool is_ambiguous() const { return d_ambiguous; }

private:
    using complex = std::complex<double>;

    void conclude();

    // Weighted means: of each frame's mean, its power, its product with the last one's,
    // and of the samples' squares and power.
    complex d_mean, d_last, d_recent, d_square;
    double d_mean_power = 0, d_lagged = 0, d_power = 0;
    double d_weight = 0, d_squared_shares = 0;
    int d_frames = 0;
    sample d_value;
    bool d_ambiguous = false;
};

} // namespace gr::fdsic::kernel
