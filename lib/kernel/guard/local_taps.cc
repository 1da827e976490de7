#include "kernel/guard/local_taps.h"

#include "kernel/priors.h"
#include "kernel/track/local_gains.h"

namespace gr::fdsic::kernel {

namespace {
// For each tx. They lie SPACING independent samples apart, from one before the main path.
constexpr int LOCAL_TAPS = 5, WIDEST_SPACING = 64;
constexpr double SPACING = 0.6;
constexpr double STRETCH = 16; // independent samples, for each tx
constexpr int SHORTEST_STRETCH = 128;
constexpr double AVERAGED = 64; // stretches
constexpr double BEYOND = 2;    // times the power of any remote signal
constexpr double MISFIT =
    0.05; // of what they explain: so much is left with no remote signal
constexpr double STEEPEST = 16;  // times the recent power, that one frame counts for
constexpr int MOST_UNFITTED = 8; // frames
} // namespace

// Neither the first frames, which the state does not fit yet, nor a click may set it for
// long.
void local_taps::note_unexplained(double power, double stretches)
{
    d_stretches = std::min(d_stretches + stretches, AVERAGED);
    const double share = std::min(stretches / d_stretches, 1.0);
    if (d_stretches < AVERAGED || !(d_recent > 0)) {
        d_highest = d_recent = std::pow(d_recent, 1 - share) * std::pow(power, share);
        return;
    }
    d_recent += (std::min(power, STEEPEST * d_recent) - d_recent) * share;
    d_highest = std::max(d_highest, d_recent);
}

bool local_taps::mend(const channel& state,
                      const transmitters& tx,
                      double bandwidth,
                      sample* residual,
                      int count)
{
    double swept = 0;
    for (const transmitter& t : tx)
        swept = std::max(swept, t.repeats().swept_band());
    if (swept == 0 && state.has_staying_tx())
        return interrupt(), false;
    std::copy_n(residual, count, roll(d_past, count));
    d_held = std::min(d_held + count, FRAME);
    const double power = energy(residual, count) / count;
    d_highest *= std::exp(-count / (REMOTE_SECONDS * d_rate_hz));
    if (power < BEYOND * d_highest && ++d_unfitted < MOST_UNFITTED)
        return false;
    d_unfitted = 0;

    bandwidth = std::max(bandwidth, swept);
    // A short frame is fitted together with those before it, and with fewer taps if they
    // are too few, so that no more is taken of a remote signal.
    const double length =
        std::max<double>(STRETCH * tx.size() / bandwidth, SHORTEST_STRETCH);
    const int span = std::clamp<double>(length, count, d_held);
    const int taps =
        std::clamp<double>(std::round(LOCAL_TAPS * span / length), 1, LOCAL_TAPS);
    const int spacing =
        std::clamp<double>(std::round(SPACING / bandwidth), 1, WIDEST_SPACING);
    std::vector<const sample*> sent;
    for (int a = 0; a < state.inputs(); a++) {
        const int earliest =
            std::clamp(state.apparent_lag(a, state.still.lag(a)) - (taps > 2) * spacing,
                       -EARLY_TAPS,
                       LATE_TAPS - LOCAL_TAPS * spacing);
        for (int k = 0; k < taps; k++)
            sent.push_back(tx[a].samples() + END - span - earliest - k * spacing);
    }
    const sample* errors = &d_past[FRAME - span];
    const int parts = std::max<int>(std::lround(span / length), 1);
    std::vector<stretch_fit> stretches;
    const double all = energy(errors, span) / span;
    double left = all;
    for (int p = 0; p < parts; p++) {
        const int first = p * span / parts;
        stretches.emplace_back(sent, errors, first, (p + 1) * span / parts - first);
        left -= stretches.back().explained / parts;
    }
    if (!std::isnormal(left) || left < 0)
        return false;
    note_unexplained(std::max(left - MISFIT * (all - left), MISFIT * left),
                     double(parts) * count / span);

    bool mended = false;
    for (stretch_fit& s : stretches) {
        if (!(s.explained > BEYOND * std::max(d_highest, left)))
            continue;
        for (const int a : d_kept)
            s.gains.segment(a * taps, taps).setZero();
        const int first = std::max(s.first, span - count);
        for (size_t k = 0; k < sent.size(); k++)
            each(s.first + s.count - first,
                 [e = residual + first - (span - count),
                  x = sent[k] + first,
                  tap = cx(s.gains[k])](int i) { put(e, i, at(e, i) - at(x, i) * tap); });
        mended = true;
    }
    return mended;
}

} // namespace gr::fdsic::kernel
