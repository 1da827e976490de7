// Least squares over the few taps that the evidence calls for.
//
// Taps are taken one at a time, each time the one that explains most of what the others
// have left. This is a Cholesky factorisation with that choice of pivots, so its cost
// follows the taps that are there, and each tap lowers the weighted error.
#pragma once

#include "kernel/track/normal_equations.h"

namespace gr::fdsic::kernel {

struct tap_place {
    int branch, lag;
};

struct sparse_solution {
    std::vector<Eigen::VectorXcd> taps; // for each branch, from lag −EARLY_TAPS
    int count = 0;                      // of those that are not zero
    double explained = 0;               // nats
    double multiplications = 0;
};

// A tap must explain `least_share` of what all of them do, and more than chance would.
sparse_solution solve_sparse(const normal_equations& equations,
                             const std::vector<tap_place>& candidates,
                             double least_share);

} // namespace gr::fdsic::kernel
