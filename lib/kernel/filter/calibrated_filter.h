// One filter from the model, applied tile by tile with its gain followed.
#pragma once

#include "kernel/filter/fir_bank.h"
#include "kernel/filter/gain_tracker.h"

namespace gr::fdsic::kernel {

class calibrated_filter
{
public:
    explicit calibrated_filter(const filter_design& design)
        : dc(design.dc), pruning_error(design.pruning_error), d_bank(design)
    {
    }

    // out = rx − dc − prediction. `tx` begins BEFORE samples ahead of the frame, and
    // `out` has room for whole tiles. With `adapt`, the gain is followed and time moves
    // on.
    frame_fit cancel(const sample* tx,
                     const sample* rx,
                     sample* out,
                     int count,
                     bool adapt,
                     workspace& w);
    // out += weight·(what the present gain would predict from this other tx).
    void add_prediction(
        const sample* tx, float weight, sample* out, int count, workspace& w) const;

    int taps() const { return d_bank.taps(); }

    gain_tracker gain;
    sample dc;
    const double pruning_error;

private:
    void predict(const sample* tx, int count, workspace& w) const;

    fir_bank d_bank;
};

} // namespace gr::fdsic::kernel
