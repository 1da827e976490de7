#include "kernel/track/local_gains.h"

#include "kernel/priors.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double STRETCH = 6; // independent samples, at least
constexpr double MOST_LEFT = 0.5;
constexpr double SWEPT_STRETCHES = 8; // in a frame, at least, under a tx that moves on
} // namespace

local_gains::local_gains(const sample* residual,
                         const sample* signal,
                         int count,
                         double bandwidth,
                         bool sweeping)
    : d_count(count)
{
    if (sweeping)
        bandwidth =
            std::max(bandwidth, SWEPT_STRETCHES * STRETCH / std::max(count, 2 * TILE));
    d_stretches = std::min<int>(bandwidth * count / STRETCH, count * MOST / FRAME);
    double before = 1e-300, after = 1e-300, nats = 0;
    for (int k = 0; k < d_stretches; k++) {
        const int length = start(k + 1) - start(k);
        const auto [all, power, re, im] =
            sums(length, [e = residual + start(k), x = signal + start(k)](int i) {
                const cx product = at(e, i) * at(x, i).conj();
                return std::array{
                    at(e, i).norm(), at(x, i).norm(), product.re, product.im
                };
            });
        before += all, after += all;
        if (!(all > 0 && power > 0))
            continue;
        const double explained =
            std::min(std::norm(complex(re, im)) / power, (1 - 1e-6) * all);
        after -= explained;
        // The bandwidth of so few samples may be out by a factor of two.
        nats -= (bandwidth * length / 2 - 1) * std::log1p(-explained / all) + 1;
    }
    if (nats > CERTAIN && after < MOST_LEFT * before)
        d_left = after / before;
}

} // namespace gr::fdsic::kernel
