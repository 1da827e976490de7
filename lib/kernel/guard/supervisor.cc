#include "kernel/guard/supervisor.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double CHANGED = 2;          // times the usual residual power
constexpr double WORSE = 4;            // times that of the proved state
constexpr double LARGE_STEP = 0.05;    // squared: the tiles before it no longer fit
constexpr float MOSTLY_REPEATED = 0.5; // the share of tx that is new
// In frames: between lessons when nothing moves and when something does, and between
// trials of the proved state.
constexpr int STILL_GAP = 32, MOVING_GAP = 8, TRIAL_GAP = 16;
constexpr int HOPELESS = 16 * FRAME; // samples: longer than align takes to notice a slip
constexpr int PAUSE = 1 << 16;       // samples
// In samples: between two proved states, at most, and after which one is out of date.
constexpr double PROVE_EVERY = 1 << 19, STALE = 1 << 22;
} // namespace

double supervisor::floor() const
{
    return std::clamp(d_usual / (d_interference + 1e-300), LOWEST_FLOOR, HIGHEST_FLOOR);
}

void supervisor::shift(int input, int by)
{
    if (d_proved && !d_proved->shift(input, by))
        d_proved.reset();
}

bool supervisor::is_loop_held(const frame_context& c,
                              const predicted_frame& frame,
                              const channel& state)
{
    const int period = c.tx.size() == 1 ? c.tx[0].repeats().loop_length() : 0;
    if (!d_trusted || !state.is_known() || period == 0 || 2 * period > d_frame)
        d_loop = {};
    else
        d_loop.measure(c.tx[0], frame, !state.has_movers());
    return d_loop.holds();
}

bool supervisor::try_return(const frame_context& c,
                            predicted_frame& frame,
                            channel& state,
                            double bandwidth)
{
    thread_local spectrum predicted(FRAME), left(FRAME);
    d_proved->advance(d_proved_age - std::exchange(d_proved_advanced, d_proved_age));
    if (!d_proved->is_sound())
        return forget_proved(), false;
    d_proved->image = state.image, d_proved->image_excess = state.image_excess;
    d_proved->predict(spectra_of(c.tx), c.count, TOLERATED * floor(), predicted.data());
    predicted_frame trial{ frame.rx, frame.dc, predicted.data(), left.data(), c.count };
    trial.compare();
    // rx passes where it is the quieter, as before the end of an underflow.
    const auto left_by = [](const predicted_frame& f) {
        double sum = 1e-300;
        for (const tile_fit& tile : f.tiles)
            sum += std::min(tile.residual, tile.rx);
        return sum;
    };
    const double ratio = left_by(frame) / left_by(trial);
    // With no state to lose, even one frame of a tone is evidence enough.
    const bool certain = std::max(bandwidth * c.count, 4.0) * std::log(ratio) > CERTAIN;
    if (!(ratio > CHANGED) ||
        (state.is_known() && !(certain && is_familiar(state, c.tx))))
        return false;
    for (int a = 0; a < state.inputs(); a++)
        d_proved->still.bands(a).catch_up(state.still.bands(a));
    state = *d_proved;
    std::copy_n(predicted.begin(), c.count, frame.prediction);
    frame.compare();
    return true;
}

bool supervisor::is_worth_learning(const channel& state,
                                   const learner& learning,
                                   double power) const
{
    const double chance = std::sqrt(CERTAIN / (learning.bandwidth() * FRAME));
    return d_frame < FRAME || state.still.memory() > 0 || !state.is_known() ||
           !learning.is_calm() || power > (1 + chance) * d_usual ||
           learning.bandwidth() < NARROW ||
           learning.error(state) > state.tolerated() * floor() ||
           d_unlearnt >= (state.gains.size() > 0 ? MOVING_GAP : STILL_GAP);
}

verdict supervisor::judge(const frame_context& c,
                          predicted_frame& frame,
                          channel& state,
                          const learner& learning)
{
    tile_fit whole = frame.whole();
    // A far lower power is still tx, if it is plainly heard.
    const double held = std::norm(1.0 + whole.error()) * whole.prediction;
    const bool heard = c.active || (held > CHANGED * whole.noise() * c.count &&
                                    whole.prediction > whole.rx_ac / WORSE);
    d_unheard = heard ? 0 : d_unheard + c.count;
    // After a long pause it may be there all the same, by a path that is not known.
    if (!heard)
        return { !c.spoilt && (learning.is_within_epoch() ||
                               (d_unheard > PAUSE &&
                                (d_unheard % PAUSE < FRAME || !learning.is_calm()))) };
    // What appears after a quiet interval may hold a preamble that is not yet recognised.
    if (d_quiet_power == 0)
        d_quiet_power = d_usual;
    const bool waits = d_trusted && state.is_known() &&
                       c.tx[0].repeats().is_unexamined() &&
                       whole.residual > WORSE * d_quiet_power * c.count;
    if (c.spoilt || waits || is_loop_held(c, frame, state))
        return {};

    // The frame was predicted without the turn, and so is the state that was proved.
    if (!d_trusted && c.tx.size() == 1 && WORSE * whole.rx_ac > whole.prediction &&
        learning.bandwidth() * c.count < ENOUGH_FOR_A_GAIN &&
        d_turn.follow(frame, c.tx[0], state))
        return forget_proved(), verdict{};

    double power = whole.residual / c.count;
    const bool changed = power > CHANGED * d_usual || CHANGED * power < d_usual;
    verdict v;
    // A state that has fitted a remote preamble is the better one for as long as ours
    // lasts.
    const auto repeats = [&](auto& t) {
        return t.new_share(0, c.count) < MOSTLY_REPEATED;
    };
    if (d_proved && power > WORSE * d_proved_residual &&
        !(state.is_known() && std::any_of(c.tx.begin(), c.tx.end(), repeats)) &&
        (changed || ++d_untried >= TRIAL_GAP))
        d_untried = 0, v.returned = try_return(c, frame, state, learning.bandwidth());
    // That nothing was heard while rx was quiet says nothing of what is there now. This
    // frame may begin with such quiet.
    if (!state.is_known() && d_usual > 0 && power > WORSE * d_usual)
        return state.clear(), v;
    // For a radar, no small step is sudden: it may be a target.
    const double usual = state.still.memory() > 0 ? INFINITY : d_usual;
    const complex step =
        state.is_known() ? d_jumps.follow(frame, state, c.tx, learning.bandwidth(), usual)
                         : 1;
    whole = frame.whole(), power = whole.residual / c.count;

    // In an underflow rx lacks the interference, and the channel is not to blame.
    const bool missing = std::any_of(frame.tiles.begin(), frame.tiles.end(), [](auto& t) {
        return t.misfit && WORSE * t.rx_ac < t.prediction;
    });
    // A prediction that has long done harm is given up, and the proved state stays in
    // reserve.
    const bool harms = whole.misfit || !(whole.residual < CHANGED * whole.rx_ac);
    d_harmful = std::clamp(
        d_harmful + (harms && state.is_known() ? c.count : -c.count), 0, HOPELESS);
    if (d_harmful == HOPELESS || !state.is_sound()) {
        state.clear(), d_harmful = 0;
        if ((v.lost = !missing))
            d_turn = {};
        return v;
    }
    v.jumped = step != 1.0, v.stepped = std::norm(step - 1.0) > LARGE_STEP;
    d_unlearnt++;
    if (v.stepped || missing || (c.count < SHORTEST_FRAME && d_frame == FRAME) ||
        !((c.amplifier_due && learning.may_spend()) ||
          is_worth_learning(state, learning, power)))
        return v;
    d_unlearnt = 0;
    v.learn = true;
    v.risen = (power > CHANGED * d_usual || WORSE * power < d_usual) && state.is_known();
    return v;
}

void supervisor::observe(const predicted_frame& frame,
                         const channel& state,
                         const learner& learning)
{
    const tile_fit whole = frame.whole();
    if (whole.misfit || whole.count < SHORTEST_FRAME / 2 || !(whole.residual > 0))
        return;
    const double power = whole.residual / whole.count;
    const bool changed = power > CHANGED * d_usual || CHANGED * power < d_usual;
    d_usual += (power - d_usual) / (d_usual == 0 || WORSE * WORSE * power < d_usual ? 1
                                    : changed                                       ? 2
                                                                                    : 32);
    d_interference +=
        (whole.prediction / whole.count - d_interference) /
        (whole.prediction > CHANGED * whole.count * d_interference ? 1 : 32);

    // One that leaves far more may have been learnt from a fault, or under a remote
    // signal. An old mean may fit a mover's phase by chance.
    if (!state.is_known() || state.still.memory() > 0 || !learning.is_calm() || changed ||
        d_proved_age < d_proving ||
        (d_proved && d_usual > WORSE * d_proved_residual && d_proved_age < STALE))
        return;
    d_proved = state, d_proved_residual = d_usual;
    d_proving = std::clamp<double>(2 * d_proving, 2 * FRAME, PROVE_EVERY);
    d_proved_age = d_proved_advanced = 0;
}

} // namespace gr::fdsic::kernel
