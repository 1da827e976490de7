#include "kernel/filter/gain_tracker.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
constexpr double MAX_TURN = 1; // radians a tile: 7.8 kHz at 25 MS/s
constexpr double MAX_LOG_GAIN = 14;
constexpr double CHANCE = 8;    // variances, which an error passes 3 times in 10,000
constexpr double FAR_OFF = 0.5; // only a remote signal 6 dB below tx's echo fakes this

// No drift, steady rotation at seven levels, then oscillator phase noise at five.
const std::vector<process_noise> MODELS = {
    { 0, 0 },        { 0, 1e-20 },    { 0, 1e-18 },    { 0, 1e-16 },     { 0, 1e-14 },
    { 0, 1e-12 },    { 0, 1e-10 },    { 1e-7, 1e-8 },  { 1e-10, 1e-16 }, { 3e-9, 3e-15 },
    { 1e-7, 1e-13 }, { 3e-6, 3e-12 }, { 1e-4, 1e-10 },
};
} // namespace

gain_tracker::gain_tracker() : d_bank(MODELS, 1e-2, 1e-4, 512) {}

void gain_tracker::inherit(const gain_tracker& other)
{
    const double turn = other.turn();
    d_bank.constrain([=](auto&, auto& slope) { slope = { 0, turn }; });
    d_shown = turn != 0;
    d_usual_noise = other.d_usual_noise;
    d_far_off = other.d_far_off && std::abs(turn) > 0.01;
}

void gain_tracker::freeze()
{
    d_bank.advance(std::exchange(d_ahead, 0)), d_run.clear();
    if (std::norm(d_bank.slope()) < CERTAIN * d_bank.slope_variance())
        d_bank.constrain([](auto&, auto& slope) { slope = {}; });
}

void gain_tracker::measure(tile_fit& tile, double bandwidth)
{
    d_run.add(tile, d_ahead);
    if (bandwidth * d_run.pooled().count < ENOUGH_FOR_A_GAIN)
        return;
    const double turn = d_run.take_turn(bandwidth), middle = d_run.middle();
    tile_fit pooled = d_run.pooled();
    d_run.clear();
    pooled.classify(d_usual_noise, bandwidth);
    tile.stepped = pooled.stepped, tile.misfit = pooled.misfit;
    if (pooled.misfit)
        return;
    d_usual_noise += (pooled.noise() - d_usual_noise) / 16;
    d_bank.advance(middle), d_ahead -= middle;
    if (turn != 0)
        d_bank.jump_slope({ 0, turn });
    learn(pooled, bandwidth);
}

void gain_tracker::learn(const tile_fit& pooled, double bandwidth)
{
    // The logarithm of a noisy measurement is biased; of one near 1 it is needless.
    const auto error = pooled.error();
    const double variance = pooled.error_variance(bandwidth);
    const bool linear = (variance > 1e-2 && !pooled.stepped) || std::norm(error) < 1e-6;
    d_bank.measure(belief() * d_bank.value() + (linear ? error : std::log(1.0 + error)),
                   variance);
    // Phase keeps turning through a gap; amplitude must not keep growing.
    d_bank.constrain([](auto& value, auto& slope) {
        value.real(std::clamp(value.real(), -MAX_LOG_GAIN, MAX_LOG_GAIN));
        slope = { 0, std::clamp(slope.imag(), -MAX_TURN, MAX_TURN) };
    });
    d_shown = std::max(
        1 - std::pow(CHANCE * d_bank.variance() / (std::norm(d_bank.value()) + 1e-30), 2),
        0.0);
    d_far_off |= std::abs(d_bank.value()) > FAR_OFF &&
                 d_bank.variance() < FAR_OFF * FAR_OFF / CERTAIN;
}

} // namespace gr::fdsic::kernel
