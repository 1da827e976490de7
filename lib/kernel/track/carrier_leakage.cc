#include "kernel/track/carrier_leakage.h"

namespace gr::fdsic::kernel {

namespace {
// Radians a sample: a cycle in the time over which a step in DC is believed.
constexpr double SLOWEST_TURN = 2 * M_PI / (128 * FRAME);
} // namespace

void carrier_leakage::follow(const channel& state, int count)
{
    const double turn = state.turn + d_turn;
    const bool turns = std::abs(turn) > SLOWEST_TURN / (d_on ? 2 : 1);
    if (!(d_on = turns && state.rotor != 0.0))
        return restart();
    fill_phasor(d_phasor.data(),
                count,
                state.rotor * std::polar(1.0, d_phase - turn * count),
                turn);
    d_used = d_mean.value();
}

void carrier_leakage::remove(const sample* rx, int count, sample* out) const
{
    each(count, [=, phasor = d_phasor.data(), size = cx(d_used)](int i) {
        put(out, i, at(rx, i) - at(phasor, i) * size);
    });
}

void carrier_leakage::measure(const sample* residual, int count)
{
    if (!d_on)
        return;
    each(count,
         [=,
          phasor = d_phasor.data(),
          out = d_turned_back.data(),
          unit = 1 / std::norm(d_phasor[0])](int i) {
             put(out, i, at(residual, i) * at(phasor, i).conj() * unit);
         });
    d_mean.measure(sums_of(d_turned_back.data(), count), d_used);
}

} // namespace gr::fdsic::kernel
