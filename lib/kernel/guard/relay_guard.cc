#include "kernel/guard/relay_guard.h"

namespace gr::fdsic::kernel {

namespace {
// Where streams begin together, the radio's filters ring before the delay of 0. A relayed
// signal stands apart from that, by a gap in which the taps are far weaker than its own.
constexpr double GAP = 4; // independent samples of tx, on each side
constexpr double WEAKER = 100;
} // namespace

void relay_guard::give_back(const channel& state,
                            const transmitter& tx,
                            int count,
                            double bandwidth,
                            double least_share,
                            sample* out)
{
    d_spares = false;
    if (d_delay < 0 || d_delay >= EARLY_TAPS)
        return;
    const Eigen::VectorXd powers = state.still.taps(0).cwiseAbs2();
    const int side = std::min<double>(GAP / bandwidth, EARLY_TAPS);
    double most = least_share * powers.sum();
    int end = 0;
    for (int tap = side + 1; tap <= EARLY_TAPS - d_delay; tap++) {
        const double apart = powers.head(tap - side).maxCoeff() -
                             WEAKER * powers.segment(tap - side, 2 * side).maxCoeff();
        if (apart > most)
            most = apart, end = tap - EARLY_TAPS, d_spares = true;
    }
    if (!d_spares)
        return;
    thread_local spectrum relayed(FRAME);
    state.predict_before(end, tx.sent(), count, relayed.data());
    each(count, [=, x = relayed.data()](int i) { put(out, i, at(out, i) + at(x, i)); });
}

} // namespace gr::fdsic::kernel
