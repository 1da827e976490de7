#include "kernel/guard/steady_turn.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double FAR = 0.5;                        // radians
constexpr int SHORTEST_RUN = 8, LONGEST_RUN = 256; // frames
constexpr double STEADY = 4 * CERTAIN;             // since neighbouring frames are alike
constexpr double SMEARED = 1e-3; // of the taps' information, that is kept
} // namespace

bool steady_turn::follow(const predicted_frame& frame,
                         const transmitter& tx,
                         channel& state)
{
    if (d_confirmed)
        return false;
    const int count = frame.count;
    const sample* sent =
        tx.samples() + END - count - state.apparent_lag(0, state.still.lag(0));
    const auto [re, im] = sums(count, [=, rx = frame.rx, dc = cx(frame.dc)](int i) {
        const cx product = (at(rx, i) - dc) * at(sent, i).conj();
        return std::array{ product.re, product.im };
    });
    const complex now(re, im), change = now * std::conj(std::exchange(d_last, now));
    if (std::exchange(d_since, 0) != count || !std::isnormal(std::norm(change)))
        return false;
    // Whole cycles between two frames cannot be seen, so the state is believed in those.
    const double turn =
        state.turn + std::arg(change * std::polar(1.0, -state.turn * count)) / count;
    d_sum += turn, d_squares += turn * turn, d_frames++;

    const double mean = d_sum / d_frames, missed = mean - state.turn;
    const double variance = std::max(d_squares / d_frames - mean * mean, 0.0) / d_frames;
    const bool far = std::abs(missed) * count * d_frames > FAR;
    if (d_frames < (far ? SHORTEST_RUN : LONGEST_RUN))
        return false;
    d_sum = d_squares = 0, d_frames = 0, d_confirmed = !far;
    if (!far || missed * missed < STEADY * variance)
        return false;
    state.stop();
    state.still.discount(SMEARED, band_levels(1));
    state.jump(1, mean - state.turn, 0, (variance + mean * mean / 1e4) * TILE * TILE);
    return true;
}

} // namespace gr::fdsic::kernel
