#include "kernel/guard/loop_watch.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double SUDDEN = 4; // in power; no echo moves so within a frame
// The square of an error in gain, from which the interference itself has changed.
constexpr double GROSS = 0.1;
constexpr int SETTLING = 4; // frames, in which a change of tx has shown in the residual

// The share of the power that repeats, at any one gain.
double periodic_share(const sample* x, int count, int period)
{
    const int overlap = count - period;
    return std::abs(correlation(x + period, x, overlap)) /
           (std::sqrt(double(energy(x + period, overlap)) * energy(x, overlap)) + 1e-60);
}
} // namespace

void loop_watch::measure(const transmitter& tx,
                         const predicted_frame& frame,
                         bool was_still)
{
    const tile_fit whole = frame.whole();
    const int period = tx.repeats().loop_length();
    if (whole.count < 2 * period)
        return;
    const bool same_tx = periodic_share(tx.samples() + FRAME - whole.count,
                                        BEFORE + whole.count,
                                        tx.repeats().is_tone() ? AFTER : period) > 0.9999;
    d_unsteady = same_tx ? std::max(d_unsteady - 1, 0) : SETTLING;

    // Only the radio changes the gain of several lines alike. Of one line that says
    // nothing, and what is not on it is no danger.
    const double power = whole.residual / whole.count;
    const bool on_the_lines =
        tx.repeats().is_tone()
            ? whole.explained() > power / 2
            : whole.explained() <
                  power * periodic_share(frame.residual, whole.count, period) / 2;
    const bool remote =
        on_the_lines && d_unsteady == 0 && std::norm(whole.error()) < GROSS;
    d_loudest = d_holds ? std::max(d_loudest, power) : power;
    d_holds = remote && (d_holds ? SUDDEN * power > d_loudest
                                 : was_still && d_usual > 0 && power > SUDDEN * d_usual);
    if (!d_holds)
        d_usual += (power - d_usual) /
                   (power < d_usual || d_usual == 0 || d_unsteady > 0 ? 1 : 4);
}

} // namespace gr::fdsic::kernel
