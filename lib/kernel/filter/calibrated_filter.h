// One filter from the model, applied tile by tile with its gain followed.
#pragma once

#include "kernel/filter/fir_bank.h"
#include "kernel/filter/gain_tracker.h"
#include <optional>

namespace gr::fdsic::kernel {

struct filter_design {
    std::vector<path_design> paths;
    sample dc;
    double pruning_error; // power that was given up for speed
};

class calibrated_filter
{
public:
    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    explicit calibrated_filter(const filter_design& design);

    // out = rx − dc − prediction. Each tx begins BEFORE samples ahead of the frame, and
    // `out` has room for whole tiles. Given tx's `bandwidth`, the gain is followed and
    // time moves on.
    frame_fit cancel(const channel_pointers& tx,
                     const sample* rx,
                     sample* out,
                     int count,
                     std::optional<double> bandwidth,
                     workspace& w);
    // out += weight·(what the present gain would predict from these other tx). Null is
    // silence.
    void add_prediction(const channel_pointers& tx,
                        float weight,
                        sample* out,
                        int count,
                        workspace& w) const;

    int taps() const;

    gain_tracker gain;
    sample dc;
    const double pruning_error;

private:
    void predict(const channel_pointers& tx, int first, int count, workspace& w) const;

    std::vector<fir_bank> d_banks;
    double d_power = 0; // of the interference that it was calibrated for
};

} // namespace gr::fdsic::kernel
