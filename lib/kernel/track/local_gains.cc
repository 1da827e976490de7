#include "kernel/track/local_gains.h"

#include "kernel/priors.h"
#include "kernel/vectorised.h"
#include <Eigen/Cholesky>

namespace gr::fdsic::kernel {

namespace {
constexpr double STRETCH = 6, FOR_EACH_GAIN = 3; // independent samples, at least
constexpr int SHORTEST_STRETCH = 128;
constexpr double MOST_LEFT = 0.5;
constexpr double SWEPT_STRETCHES = 8; // in a frame, at least, under a tx that moves on
// Under a narrow tx, all the echoes together only tilt and bend its band. So many gains
// follow that, on copies of it that lie SPACING independent samples apart.
constexpr int NARROW_GAINS = 3;
constexpr double SPACING = 0.3, WIDEST_SPACING = SLACK / 4;
constexpr double LOADING = 1e-4; // under a slow sweep the signals are nearly alike
} // namespace

stretch_fit::stretch_fit(const std::vector<const sample*>& signals,
                         const sample* residual,
                         int from,
                         int length)
    : first(from), count(length)
{
    const int n = signals.size();
    Eigen::MatrixXcd information(n, n);
    Eigen::VectorXcd gradient(n);
    for (int k = 0; k < n; k++) {
        gradient[k] = correlation(residual + first, signals[k] + first, count);
        for (int i = 0; i <= k; i++)
            information(k, i) =
                correlation(signals[i] + first, signals[k] + first, count);
    }
    information.diagonal() = information.diagonal().array() * (1 + LOADING) + 1e-30;
    const Eigen::MatrixXcd variance =
        information.llt().solve(Eigen::MatrixXcd::Identity(n, n));
    gains = variance * gradient;
    own = gains.cwiseAbs2().cwiseQuotient(variance.diagonal().real()) / count;
    explained = gradient.dot(gains).real() / count;
}

double local_gains::left(const sample* residual,
                         const sample* signal,
                         int count,
                         double bandwidth,
                         bool sweeping)
{
    if (sweeping)
        bandwidth =
            std::max(bandwidth, SWEPT_STRETCHES * STRETCH / std::max(count, 2 * TILE));
    const int most = sweeping || bandwidth > 2 * NARROW ? 1 : NARROW_GAINS;
    const int gains = std::min<int>(bandwidth * count / FOR_EACH_GAIN, most);
    if (gains == 0)
        return 1;
    const int spacing = std::min(SPACING / bandwidth, WIDEST_SPACING);
    std::vector<const sample*> signals{ signal, signal - spacing, signal + spacing };
    signals.resize(gains);

    const double independent = std::max(STRETCH, gains * FOR_EACH_GAIN);
    const int stretches = std::min(std::max<int>(bandwidth * count / independent, 1),
                                   count / SHORTEST_STRETCH);
    double before = 1e-300, after = 1e-300, nats = 0;
    for (int k = 0; k < stretches; k++) {
        const int first = k * count / stretches,
                  length = (k + 1) * count / stretches - first;
        const double all = energy(residual + first, length);
        const double explained =
            stretch_fit(signals, residual, first, length).explained * length;
        before += all, after += all;
        if (!(explained > 0 && explained < all))
            continue;
        after -= explained;
        // The bandwidth of so few samples may be out by a factor of two.
        nats -= (bandwidth * length / 2 - gains) * std::log1p(-explained / all) + gains;
    }
    d_evidence = std::clamp(d_evidence + nats, 0.0, 2 * CERTAIN);
    return d_evidence > CERTAIN && after < MOST_LEFT * before ? after / before : 1;
}

} // namespace gr::fdsic::kernel
