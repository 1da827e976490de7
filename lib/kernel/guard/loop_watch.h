// Under a tx that is a short loop, a signal with the same period looks just like new
// echoes. When one appears all at once on a link that held still, it is taken for a
// remote station, and nothing is learnt until it goes.
#pragma once

#include "kernel/tile_fit.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

class loop_watch
{
public:
    // `residual` is of a prediction that has learnt nothing from this frame.
    void measure(const sample* residual, const frame_fit& fit, int period, bool was_still)
    {
        tile_fit whole;
        for (const tile_fit& tile : fit.tiles)
            whole.pool(tile);
        if (whole.count < 2 * period)
            return;
        const double power = whole.out / whole.count;
        const int overlap = whole.count - period;
        const double periodic =
            std::abs(correlation(residual + period, residual, overlap)) / overlap;
        // Only the radio changes the gain of all the lines alike.
        const bool gain = whole.explained() > periodic / 2;
        if (d_holds) {
            d_loudest = std::max(d_loudest, power);
            d_holds = !gain && SUDDEN * power > d_loudest;
        } else {
            d_loudest = power;
            d_holds = !gain && was_still && d_usual > 0 && power > SUDDEN * d_usual;
        }
        if (!d_holds)
            d_usual += (power - d_usual) / (power < d_usual || d_usual == 0 ? 1 : 4);
    }

    bool holds() const { return d_holds; }

private:
    static constexpr double SUDDEN = 4; // in power; no echo moves so within a frame

    double d_usual = 0, d_loudest = 0; // residual power: before the hold, and during it
    bool d_holds = false;
};

} // namespace gr::fdsic::kernel
