// A frame as the tracker has just cancelled it.
#pragma once

#include "kernel/tile_fit.h"
#include <functional>

namespace gr::fdsic::kernel {

struct predicted_frame {
    sample *prediction, *residual;
    int count;
    double power; // of the usual prediction
    // Gives the prediction from the new part of tx. Empty where all of tx is new.
    std::function<const sample*()> new_part;

    // False in a gap between bursts.
    bool is_audible(const tile_fit& tile, double factor = 1) const
    {
        return tile.count >= 32 &&
               tile.sums.prediction > 1e-4 * tile.count * power * factor;
    }
};

} // namespace gr::fdsic::kernel
