// What new frames show that the belief did not expect.
//
// Errors in the gains that already move are set aside first. What remains is tested in
// two ways: band by band, for taps that have changed, and lag by lag, for something that
// moves.
#pragma once

#include "kernel/track/gains.h"
#include "kernel/track/normal_equations.h"

namespace gr::fdsic::kernel {

// A way in which one path can move, and the response that its gain multiplies.
struct motion_view {
    gains::kind type;
    const spectrum* response;
};

struct finding {
    double nats = 0;
    int input = 0;
    std::optional<gains::kind> type; // none if the path's present motions explain it
    double lag = 0;                  // of an echo
    Eigen::VectorXcd error;          // in those motions, and then in the new one
};

struct innovation {
    finding strongest;
    per_band<float> kept{}; // the share of the old information that still holds
    bool forgets = false;
    double excess = 0;             // nats beyond chance, or 0
    per_band<float> band_excess{}; // the same, where a band alone is beyond chance
    double information = 0;        // that the new frames hold of the whole path, in nats
};

// For one transmitter. `gradient` is of its main branch, and `taps` says which are in
// use. `gain_error` is what the motions are expected to leave in these frames, as a
// share. The noise is taken to be `caution` times what was measured. Taps that are
// `doubted` already are forgotten more readily.
innovation test_innovation(const spectrum& gradient,
                           const spectrum& information,
                           const per_band<float>& fresh,
                           const per_band<float>& old,
                           const spectrum& response,
                           const Eigen::VectorXcd& taps,
                           const std::vector<motion_view>& moving,
                           double gain_error,
                           double caution = 1,
                           bool doubted = false);

// The log-likelihood ratio for `count` normalised innovations whose mean power is
// `ratio`.
inline double excess_nats(double ratio, double count)
{
    return ratio > 1 ? count * (ratio - 1 - std::log(ratio)) : 0;
}

// The share of `old` information at which `fresh` would have shown that ratio by chance.
inline double share_kept(double ratio, double old, double fresh)
{
    return 1 / (ratio + (ratio - 1) * old / (fresh + 1e-300));
}

} // namespace gr::fdsic::kernel
