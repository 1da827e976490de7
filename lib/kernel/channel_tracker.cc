#include "kernel/channel_tracker.h"

#include <cmath>

namespace gr::fdsic::kernel {

namespace {
constexpr int N = channel_tracker::TAPS;
using vector = channel_tracker::bank::state;
using matrix = std::array<vector, N>;

// Keeps the bands that tx leaves empty from being fitted to noise.
constexpr double RIDGE = 1e-3;
// Slopes fade over 200 blocks, so that one in a band that has gone quiet cannot run away.
constexpr double SLOPE_KEPT = 0.995;

// The lower Cholesky factor of the Toeplitz matrix whose (i, j) entry is conj(r[j − i]).
matrix factor(const vector& r)
{
    matrix lower{};
    for (int j = 0; j < N; j++) {
        double pivot = r[0].real() * (1 + RIDGE);
        for (int k = 0; k < j; k++)
            pivot -= std::norm(lower[j][k]);
        const double root = std::sqrt(std::max(pivot, r[0].real() * RIDGE));
        lower[j][j] = root;
        for (int i = j + 1; i < N; i++) {
            std::complex<double> sum = r[i - j];
            for (int k = 0; k < j; k++)
                sum -= lower[i][k] * std::conj(lower[j][k]);
            lower[i][j] = sum * (1 / root);
        }
    }
    return lower;
}

vector solve(const matrix& lower, vector v)
{
    for (int i = 0; i < N; i++) {
        for (int k = 0; k < i; k++)
            v[i] -= lower[i][k] * v[k];
        v[i] /= lower[i][i].real();
    }
    for (int i = N - 1; i >= 0; i--) {
        for (int k = i + 1; k < N; k++)
            v[i] -= std::conj(lower[k][i]) * v[k];
        v[i] /= lower[i][i].real();
    }
    return v;
}
} // namespace

channel_tracker::channel_tracker()
    : d_bank({ { 0, 1e-16 },
               { 0, 1e-14 },
               { 0, 1e-12 },
               { 0, 1e-10 },
               { 0, 1e-8 },
               { 1e-6, 1e-6 } },
             0,
             0,
             64)
{
}

void channel_tracker::observe(workspace& w,
                              std::complex<double> gain,
                              double residual_power)
{
    sample cross[N], autocorrelation[N];
    correlate(w.scratch, w.x, FIRST_LAG, N, cross);
    // Without the samples before the tile, the matrix is certain to be positive definite.
    std::fill_n(w.x.re, MARGIN, 0.0f);
    std::fill_n(w.x.im, MARGIN, 0.0f);
    correlate(w.x, w.x, 0, N, autocorrelation);
    const std::complex<double> cross_weight = std::conj(gain) / residual_power;
    const double weight = std::norm(gain) / residual_power;
    for (int k = 0; k < N; k++) {
        d_cross[k] += cross_weight * std::complex<double>(cross[k]);
        d_autocorrelation[k] += weight * std::complex<double>(autocorrelation[k]);
    }
}

bool channel_tracker::advance()
{
    const bool observed = d_autocorrelation[0].real() > 1;
    if (++d_tile < BLOCK_TILES && !(d_catching_up && observed))
        return false;
    const double blocks = double(d_tile) / BLOCK_TILES;
    d_tile = 0;
    if (observed) {
        measure();
        d_catching_up = false;
    }
    d_cross = d_autocorrelation = {};
    d_bank.constrain([](vector&, vector& slope) {
        for (auto& s : slope)
            s *= SLOPE_KEPT;
    });
    d_bank.advance(blocks);
    return true;
}

void channel_tracker::skip(double tiles)
{
    const double blocks =
        std::min(tiles / BLOCK_TILES, 64.0); // no slope holds for longer
    double moved = 0;
    for (const auto& slope : d_bank.slope())
        moved += std::norm(blocks * slope) / N;
    d_bank.advance(blocks);
    d_bank.doubt(moved);
    if (blocks >= 2) {
        d_cross = d_autocorrelation = {};
        d_tile = 0;
        d_catching_up = true;
    }
}

void channel_tracker::measure()
{
    const matrix lower = factor(d_autocorrelation);
    vector measured = solve(lower, d_cross);
    for (int k = 0; k < N; k++)
        measured[k] += change()[k];
    d_bank.measure(measured, 1 / d_autocorrelation[0].real(), [&](const vector& error) {
        vector whitened{};
        for (int i = 0; i < N; i++)
            for (int k = 0; k <= i; k++)
                whitened[k] += std::conj(lower[i][k]) * error[i];
        double sum = 0;
        for (const auto& v : whitened)
            sum += std::norm(v);
        return sum;
    });
}

} // namespace gr::fdsic::kernel
