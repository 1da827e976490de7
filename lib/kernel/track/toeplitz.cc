#include "kernel/track/toeplitz.h"

namespace gr::fdsic::kernel {

namespace {
template <typename A, typename B>
std::complex<double> dot(const A& a, int from_a, const B& b, int from_b, int count)
{
    const auto [re, im] = sums(count, [=, a = &a, b = &b](int i) {
        const auto product = (*a)[from_a + i] * (*b)[from_b + i];
        return std::array{ product.re, product.im };
    });
    return { re, im };
}

template <typename A>
void add_multiple(
    A& to, int at, const A& from, int first, int count, parts<double> weight)
{
    each(count, [=, to = &to, from = &from](int i) {
        to->set(at + i, (*to)[at + i] + (*from)[first + i] * weight);
    });
}
} // namespace

toeplitz_solver::toeplitz_solver(int inputs)
    : d_inputs(inputs),
      d_reversed(inputs * inputs),
      d_forward(inputs * inputs),
      d_backward(inputs * inputs),
      d_old(inputs),
      d_x(inputs),
      d_forward_error(inputs, inputs),
      d_backward_error(inputs, inputs)
{
}

void toeplitz_solver::set(
    int a, int b, const precise_spectrum& correlation, double scale, double ridge)
{
    for (int lag = 1 - TAPS; lag < TAPS; lag++) {
        const auto value =
            correlation[(lag + BINS) % BINS] * scale + (lag == 0 ? ridge : 0);
        d_reversed[b * d_inputs + a].set(TAPS - 1 + lag, std::conj(value));
        d_reversed[a * d_inputs + b].set(TAPS - 1 - lag, value);
    }
}

void toeplitz_solver::start(const std::vector<tap_array>& right, int centre)
{
    d_right = &right, d_first = d_end = centre, d_explained = 0;
    for (int a = 0; a < d_inputs; a++) {
        d_x[a] = {};
        for (int b = 0; b < d_inputs; b++) {
            const int pair = a * d_inputs + b;
            d_forward[pair] = d_backward[pair] = {};
            d_forward[pair].re[0] = d_backward[pair].re[TAPS] = a == b;
            const auto t = d_reversed[pair][TAPS - 1];
            d_forward_error(a, b) = d_backward_error(a, b) = { t.re, t.im };
        }
    }
    include(centre);
}

void toeplitz_solver::grow_to(int first, int end)
{
    while (d_first > first || d_end < end) {
        raise_order();
        include(d_end < end ? d_end : d_first - 1);
    }
}

// The predictors, forward and backward, become one tap longer.
void toeplitz_solver::raise_order()
{
    const int n = d_end - d_first, m = d_inputs;
    block overlap(m, m);
    for (int a = 0; a < m; a++)
        for (int b = 0; b < m; b++)
            for (int c = 0; c < m; c++)
                overlap(a, c) +=
                    dot(d_reversed[a * m + b], TAPS - 1 - n, d_forward[b * m + c], 0, n);
    const block to_forward = d_backward_error.solve(overlap),
                to_backward = d_forward_error.solve(overlap.adjoint());
    d_forward_error -= overlap.adjoint() * to_forward;
    d_backward_error -= overlap * to_backward;
    for (int a = 0; a < m; a++) {
        for (int b = 0; b < m; b++) {
            std::copy_n(d_forward[a * m + b].re, n, d_old[b].re);
            std::copy_n(d_forward[a * m + b].im, n, d_old[b].im);
        }
        for (int b = 0; b < m; b++)
            for (int c = 0; c < m; c++)
                add_multiple(d_forward[a * m + c],
                             1,
                             d_backward[a * m + b],
                             TAPS + 1 - n,
                             n,
                             -to_forward(b, c));
        for (int b = 0; b < m; b++)
            for (int c = 0; c < m; c++)
                add_multiple(
                    d_backward[a * m + c], TAPS - n, d_old[b], 0, n, -to_backward(b, c));
    }
}

void toeplitz_solver::include(int tap)
{
    const int n = d_end - d_first, m = d_inputs;
    const bool late = tap == d_end;
    block missing(m, 1);
    for (int a = 0; a < m; a++) {
        const cx wanted = (*d_right)[a][tap];
        missing(a) = { wanted.re, wanted.im };
        for (int b = 0; b < m; b++)
            missing(a) -=
                dot(d_reversed[a * m + b], TAPS - 1 - tap + d_first, d_x[b], d_first, n);
    }
    const block step = (late ? d_backward_error : d_forward_error).solve(missing);
    d_explained += (missing.adjoint() * step)(0).real();
    late ? d_end++ : d_first--;
    for (int a = 0; a < m; a++)
        for (int b = 0; b < m; b++)
            add_multiple(d_x[a],
                         d_first,
                         (late ? d_backward : d_forward)[a * m + b],
                         late ? TAPS - n : 0,
                         n + 1,
                         step(b));
}

void toeplitz_solver::read(std::vector<tap_array>& x) const
{
    for (int a = 0; a < d_inputs; a++) {
        std::copy_n(d_x[a].re, TAPS, x[a].re);
        std::copy_n(d_x[a].im, TAPS, x[a].im);
    }
}

} // namespace gr::fdsic::kernel
