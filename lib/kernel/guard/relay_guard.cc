#include "kernel/guard/relay_guard.h"

namespace gr::fdsic::kernel {

namespace {
// Where streams begin together, the radio's filters ring before the delay of 0. A relayed
// signal stands apart from that, by a gap in which the taps are far weaker than its own.
constexpr double GAP = 1; // independent samples of tx, on each side
constexpr double WEAKER = 100;
constexpr int SOONEST = 2; // samples: a tap nearer to 0 may be a path between two

// The power at each early lag. Outside tx's band the taps may hold anything, so they are
// seen through a Hann window over that band.
Eigen::VectorXd early_profile(const still_taps& still)
{
    double width = 0;
    complex centre = 0;
    for (int band = 0; band < BANDS; band++) {
        const double filled = still.bands(0).visited()[band];
        width += filled * 2 * M_PI / BANDS;
        centre += std::polar(filled, 2 * M_PI * (band + 0.5) / BANDS);
    }
    const double middle = width > 1.8 * M_PI ? 0 : std::arg(centre);
    spectrum bins(BINS), lags(BINS);
    for (int i = 0; i < BINS; i++)
        if (const double place = std::remainder(radians_of(i) - middle, 2 * M_PI) / width;
            std::abs(place) < 0.5)
            bins[i] = still.response()[0][i] *
                      float((1 + std::cos(2 * M_PI * place)) * 2 * M_PI / (BINS * width));
    inverse_fft(bins, lags);
    Eigen::VectorXd powers(2 * EARLY_TAPS);
    for (int tap = 0; tap < powers.size(); tap++)
        powers[tap] = std::norm(lags[bin_of(tap - EARLY_TAPS)]);
    return powers;
}
} // namespace

// The first lag that is subtracted, if some before it are not.
std::optional<int>
relay_guard::find_gap(const still_taps& still, double bandwidth, double least_share) const
{
    const int acausal = EARLY_TAPS - d_delay - SOONEST;
    const double least = least_share * still.taps(0).squaredNorm();
    if (acausal < 1 || still.taps(0).head(acausal).squaredNorm() <= least)
        return {};
    const Eigen::VectorXd powers = early_profile(still);
    const int side = std::min<double>(std::ceil(GAP / bandwidth), EARLY_TAPS);
    // The deepest part of the first gap after the highest peak that has one. A later gap
    // may lie behind an echo.
    std::optional<int> gap;
    double peak = 0, lowest = 0;
    for (int tap = side; tap < EARLY_TAPS; tap++) {
        if (tap - side < acausal && powers[tap - side] > std::max(peak, least))
            peak = powers[tap - side], lowest = peak / WEAKER;
        const double here = powers.segment(tap - side, 2 * side + 1).maxCoeff();
        if (here < lowest)
            lowest = here, gap = tap - EARLY_TAPS;
        else if (lowest < peak / WEAKER && here > peak / WEAKER)
            lowest = 0;
    }
    return gap;
}

void relay_guard::give_back(const channel& state,
                            const transmitter& tx,
                            double bandwidth,
                            double least_share,
                            const predicted_frame& frame)
{
    if (d_delay < 0 || d_delay >= EARLY_TAPS)
        return;
    if (const double taps = state.still.taps(0).squaredNorm();
        std::exchange(d_judged, taps) != taps)
        d_gap = find_gap(state.still, bandwidth, least_share);
    if (!d_gap)
        return;
    thread_local spectrum relayed(FRAME);
    state.predict_before(*d_gap, tx.sent(), frame.count, relayed.data());
    each(frame.count, [f = frame, x = relayed.data()](int i) {
        put(f.residual, i, at(f.residual, i) + at(x, i));
        put(f.prediction, i, at(f.prediction, i) - at(x, i));
    });
}

} // namespace gr::fdsic::kernel
