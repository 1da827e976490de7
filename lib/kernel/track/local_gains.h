// One gain on a signal for each short stretch of a residual. Where these explain most of
// it, beyond chance, that is the state's error: no remote signal follows tx so.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

class local_gains
{
public:
    // `signal` has `bandwidth` independent samples for each sample. If it is `sweeping`,
    // however slowly, no remote signal stays with it for long.
    local_gains(const sample* residual,
                const sample* signal,
                int count,
                double bandwidth,
                bool sweeping = false);

    // The share of the residual that they leave, or 1 if they show nothing.
    double left() const { return d_left; }

private:
    static constexpr int MOST = FRAME / 128;

    int start(int stretch) const { return stretch * d_count / d_stretches; }

    int d_count, d_stretches;
    double d_left = 1;
};

} // namespace gr::fdsic::kernel
