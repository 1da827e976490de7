// Passes rx through wherever subtraction would make it louder.
#pragma once

#include "kernel/tile_fit.h"

namespace gr::fdsic::kernel {

class output_guard
{
public:
    // Returns how many of the frame's samples lie in tiles that were passed whole.
    // `colour` is how much more than white noise a remote signal may disturb a tile.
    int protect(
        const sample* rx, sample dc, sample* out, const frame_fit& fit, double colour);

private:
    double d_usual = 0; // power of recent tiles that were let out
};

} // namespace gr::fdsic::kernel
