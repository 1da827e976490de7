// Decides whether a challenger's prediction is truer than the incumbent's.
//
// The smaller residual need not be: it may have cancelled part of the remote signal. So
// the two are compared on the new part of tx, with each band weighted by its noise, and
// Page's test sums the log-likelihood ratios.
#pragma once

#include "kernel/track/residual_noise.h"

namespace gr::fdsic::kernel {

class contest
{
public:
    struct frame {
        const sample *incumbent, *challenger; // their residuals
        // The challenger's prediction less the incumbent's, from the new part of tx
        // alone. Null where all of tx is new.
        const sample* new_difference;
        int count;
        double rx_energy;
        double allowance; // residual power by which the challenger may be worse
    };

    // Returns this frame's evidence for the challenger.
    double judge(const frame& f);
    void restart() { d_evidence = d_total = 0; }

    // In nats: for the challenger since it was last behind, and since the start.
    double evidence() const { return d_evidence; }
    double total() const { return d_total; }

private:
    residual_noise d_noise, d_difference;
    spectrum d_signal = spectrum(FRAME);
    std::vector<float> d_power = std::vector<float>(BINS);
    double d_evidence = 0, d_total = 0;
};

} // namespace gr::fdsic::kernel
