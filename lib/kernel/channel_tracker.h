// Follows the changes of the strongest linear taps since calibration.
#pragma once

#include "kernel/drift_bank.h"
#include "kernel/simd.h"

namespace gr::fdsic::kernel {

class channel_tracker
{
public:
    static constexpr int FIRST_LAG = -5, TAPS = 16;
    using bank = drift_bank<TAPS>;

    channel_tracker();

    bool wants_tile() const
    {
        return d_catching_up || d_tile % SAMPLED_EVERY == SAMPLED_EVERY / 2;
    }
    // Call on wanted tiles, after emit(). `gain` is what a tap of 1 comes out as.
    void observe(workspace& w, std::complex<double> gain, double residual_power);
    // Call on every tile. True when change() has moved.
    bool advance();
    // Time passed with no samples. The next tile is then measured at once.
    void skip(double tiles);
    const bank::state& change() const { return d_bank.value(); }

private:
    // One least-squares measurement per block, from every fourth tile: 0.65 ms at 25
    // MS/s.
    static constexpr int BLOCK_TILES = 32, SAMPLED_EVERY = 4;

    void measure();

    bank d_bank;
    bank::state d_cross{}, d_autocorrelation{}; // each tile weighted by 1 / its noise
    int d_tile = 0;
    bool d_catching_up = false;
};

} // namespace gr::fdsic::kernel
