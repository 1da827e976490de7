// A few gains on a signal for each short stretch of a residual. Where these explain most
// of it, beyond chance, that is the state's error: no remote signal follows tx so.
#pragma once

#include "kernel/frame.h"
#include <Eigen/Core>

namespace gr::fdsic::kernel {

// Least squares of `residual` on the signals, over `count` samples from `first`.
struct stretch_fit {
    stretch_fit(const std::vector<const sample*>& signals,
                const sample* residual,
                int first,
                int count);

    int first, count;
    Eigen::VectorXcd gains;
    double explained;    // power
    Eigen::VectorXd own; // the power that each signal adds to all the others
};

class local_gains
{
public:
    // The share of the residual that they leave, or 1 if they show nothing. `signal` has
    // `bandwidth` independent samples for each sample, and is read for SLACK samples on
    // each side. If it is `sweeping`, however slowly, no remote signal stays with it for
    // long.
    double left(const sample* residual,
                const sample* signal,
                int count,
                double bandwidth,
                bool sweeping = false);

private:
    // Nats, by Page's test: one frame of a narrow tx holds too few.
    double d_evidence = 0;
};

} // namespace gr::fdsic::kernel
