// Least squares for the taps of several inputs, by the block Levinson recursion.
#pragma once

#include "kernel/frame.h"
#include "kernel/matrix.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

using tap_array = split_array<TAPS>;

// Solves Σ_b Σ_j t_ab(i − j)·x_b[j] = r_a[i] over a run of taps that grows at either end.
class toeplitz_solver
{
public:
    explicit toeplitz_solver(int inputs);

    // t_ab(lag) is correlation[lag mod BINS]·scale. Also sets t_ba.
    void
    set(int a, int b, const precise_spectrum& correlation, double scale, double ridge);
    // Begins with the one tap `centre`. `right` must outlive the solution.
    void start(const std::vector<tap_array>& right, int centre);
    void grow_to(int first, int end);

    // rᴴ·x: the log-likelihood that the solution gains.
    double explained() const { return d_explained; }
    void read(std::vector<tap_array>& x) const;

private:
    using block = matrix<MAX_CHANNELS>;
    using line = split_array<TAPS + 1, 0, double>;

    void raise_order();
    void include(int tap);

    int d_inputs;
    std::vector<split_array<2 * TAPS, 0, double>> d_reversed; // t_ab(TAPS − 1 − k) at k
    std::vector<line> d_forward, d_backward, d_old, d_x;      // d_backward ends at TAPS
    block d_forward_error, d_backward_error;
    const std::vector<tap_array>* d_right = nullptr;
    int d_first = 0, d_end = 0;
    double d_explained = 0;
};

} // namespace gr::fdsic::kernel
