// How the state changes. channel_prediction.cc has what it predicts.
#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

using kind = gains::kind;

namespace {
constexpr double AT_REST = 2;                 // variances of a velocity; chance gives 1
constexpr double LEAST_PATIENCE = 64 * FRAME; // samples
constexpr double DRIFT_SECONDS = 0.01;        // within which the still taps catch up
constexpr double FURTHEST_SLIDE = SLACK - 2 * amplifier_input::REACH;
constexpr double FASTEST_DOPPLER_HZ = 10; // that a lone echo can lend the whole path
constexpr double DRIFT_SPEED = 8; // of a radar's own gain and delay, against its clutter
constexpr double FURTHEST_LEVEL = 3;                 // nepers
constexpr double PHASE_GAIN = 0.7, TURN_GAIN = 0.05; // of steering, in a frame
constexpr double STEERED_FRAMES = 1024,
                 WANDER = 0.2; // radians, that phase noise may add in those
} // namespace

channel::channel(int inputs, double rate_hz, double memory)
    : still(inputs, memory),
      gains(memory / DRIFT_SPEED),
      d_rate_hz(rate_hz),
      d_paths(inputs)
{
}

std::optional<int> channel::find(int input, kind type) const
{
    for (size_t k = 0; k < motions.size(); k++)
        if (motions[k].input == input && motions[k].type == type)
            return k;
    return {};
}

channel::course channel::common(int input, kind type, double time) const
{
    const complex held =
        type == kind::level ? d_paths[input].level : d_paths[input].delay;
    const auto k = find(input, type);
    return k ? course{ held + gains.value(*k, time), gains.velocity(*k, time) }
             : course{ held, 0 };
}

// An echo that a narrow tx cannot resolve tilts its band steeply. That tilt must not go
// on to half the sample rate, but only as far as tx's distortion.
double channel::tilt_reach(int input) const
{
    return std::min(3 * still.bands(input).reach(), M_PI);
}

motion_views channel::moving() const
{
    motion_views views(inputs());
    for (const motion& m : motions)
        views[m.input].push_back({ m.type,
                                   m.shape
                                       ? &m.shape->response()
                                       : &still.response()[BRANCHES_PER_TX * m.input] });
    return views;
}

bool channel::has_movers() const
{
    return std::any_of(
        motions.begin(), motions.end(), [](auto& m) { return m.shape.has_value(); });
}

bool channel::has_staying_tx() const
{
    for (int a = 0; a < inputs(); a++)
        if (!still.bands(a).stays())
            return false;
    return true;
}

bool channel::is_sound() const
{
    for (int a = 0; a < inputs(); a++) {
        const complex delay = common(a, kind::delay, 0).value;
        if (!(std::abs(common(a, kind::level, 0).value.real()) < FURTHEST_LEVEL &&
              std::abs(delay.real()) < FURTHEST_SLIDE &&
              std::abs(delay.imag()) * tilt_reach(a) < FURTHEST_LEVEL))
            return false;
    }
    return true;
}

void channel::advance(double samples)
{
    const double horizon = COHERENCE_SECONDS * d_rate_hz;
    const double trusted = std::clamp(horizon - d_unseen, 0.0, samples);
    d_unseen = motions.empty() ? 0 : d_unseen + samples;
    if (trusted > 0)
        gains.advance(trusted);
    // Beyond the horizon only the clocks run on.
    if (trusted < samples)
        gains.coast(samples - trusted);

    rotor *= std::polar(1.0, std::remainder(turn * samples, 2 * M_PI));
    for (motion& m : motions)
        m.shape_age += samples;
}

// A steered turn follows the phase noise too, so only its mean goes on, and only if that
// is more than the noise could have made.
void channel::halt()
{
    d_unseen = INFINITY;
    if (std::exchange(is_steered, false))
        turn = std::abs(d_mean_turn) * d_steered > WANDER ? d_mean_turn : 0;
}

void channel::settle(double least_share)
{
    const double elapsed = std::min(std::exchange(d_unseen, 0), LEAST_PATIENCE / 8);
    // The loudest path's turn goes to the rotor, which is exact within a frame.
    std::optional<int> loudest;
    double most = 0;
    for (int a = 0; a < inputs(); a++) {
        const double power = still.taps(BRANCHES_PER_TX * a).squaredNorm();
        if (power > most)
            loudest = find(a, kind::level), most = power;
    }
    const double more = loudest ? gains.velocity(*loudest).imag() : 0;
    turn += more;
    for (int k = motions.size() - 1; k >= 0; k--) {
        motion& m = motions[k];
        const bool level = m.type == kind::level;
        if (level)
            gains.shift(k, 0, { 0, -more });
        // A level moves if it differs from the rotor, or if the rotor's turn is its
        // doing.
        double now =
            (std::norm(gains.velocity(k)) + (k == loudest && !is_steered) * turn * turn) /
            (gains.velocity_variance(k) + 1e-300);
        if (const double drift = std::norm(gains.velocity(k) * DRIFT_SECONDS * d_rate_hz);
            m.shape)
            now = std::min(now, AT_REST * drift / (least_share * most + 1e-300));
        m.significance +=
            (std::min(now, 4 * CERTAIN) - m.significance) * elapsed / m.patience;
        if (m.significance < AT_REST)
            remove(k);
    }
}

int channel::add(int input, kind type, double samples)
{
    motions.push_back(
        { type, input, {}, std::max(2 * samples, LEAST_PATIENCE), SIGNIFICANT });
    const double power = still.taps(BRANCHES_PER_TX * input).squaredNorm();
    gains.add(type, LARGEST_ERROR * (type == kind::echo ? power : 1));
    return motions.size() - 1;
}

// What it has come to stays.
void channel::remove(int k)
{
    const motion& m = motions[k];
    if (m.shape)
        still.take_over(m.input,
                        m.shape->taps(),
                        m.shape->first_lag(),
                        m.shape->response(),
                        gains.value(k));
    else if (m.type == kind::level)
        d_paths[m.input].level += gains.value(k);
    else
        d_paths[m.input].delay += gains.value(k);
    motions.erase(motions.begin() + k);
    gains.remove(k);
    if (!is_steered && std::none_of(motions.begin(), motions.end(), [](auto& o) {
            return o.type == kind::level;
        }))
        turn = 0;
}

void channel::stop()
{
    while (!motions.empty())
        remove(motions.size() - 1);
}

// A frequency offset is the same in every band, so the levels stay.
void channel::forget_motion(int input)
{
    for (int k = motions.size() - 1; k >= 0; k--)
        if (motions[k].input == input &&
            (motions[k].type != kind::level ||
             std::abs(turn) < 2 * M_PI * FASTEST_DOPPLER_HZ / d_rate_hz))
            remove(k);
}

double channel::own_turn(int input) const
{
    const auto k = find(input, kind::level);
    const double rate = k ? gains.velocity(*k).imag() : 0;
    return k && rate * rate > CERTAIN * gains.velocity_variance(*k) ? rate : 0;
}

void channel::retune(int input)
{
    if (const auto k = find(input, kind::level))
        remove(*k);
}

bool channel::shift(int input, int by)
{
    d_paths[input].delay -= by;
    return is_sound();
}

void channel::jump(complex factor, double more_turn, double time, double variance)
{
    rotor *= factor * std::polar(1.0, -more_turn * time), turn += more_turn;
    for (int a = 0; a < inputs(); a++) {
        const auto known = find(a, kind::level);
        const int k = known ? *known : add(a, kind::level, 0);
        gains.allow_jump(k, variance);
        if (more_turn != 0)
            gains.loosen(Eigen::VectorXcd::Unit(gains.size(), k) * std::sqrt(variance),
                         TILE);
    }
}

// A second-order loop. The Kalman filter, whose gains are complex, would take the phase's
// wandering for the amplitude's too.
void channel::steer(double phase, int count)
{
    rotor *= std::polar(1.0, PHASE_GAIN * phase);
    turn += TURN_GAIN * phase / std::max(count, SHORTEST_FRAME);
    d_steered = std::min(d_steered + count, STEERED_FRAMES * frame_length(d_rate_hz));
    d_mean_turn += (turn - d_mean_turn) * count / d_steered;
}

bool channel::follow(const finding& found, double samples)
{
    std::vector<int> own;
    int movers = 0;
    for (size_t k = 0; k < motions.size(); k++)
        if (motions[k].input == found.input)
            own.push_back(k), movers += motions[k].shape.has_value();
    // Where tx moves on, each band's own error would be taken for a motion, and feed it.
    if (!still.bands(found.input).stays() ||
        (found.type == kind::echo && movers == MOST_MOVERS))
        return false;
    if (found.type)
        own.push_back(add(found.input, *found.type, samples));
    if (found.type == kind::echo)
        motions.back().shape.emplace(found.lag);
    Eigen::VectorXcd direction = Eigen::VectorXcd::Zero(gains.size());
    direction(own) = found.error;
    gains.loosen(direction, samples);
    return true;
}

void channel::refine_shape(int k)
{
    motion& m = motions[k];
    echo_shape& shape = *m.shape;
    still.take_over(
        m.input, shape.taps(), shape.first_lag(), shape.response(), shape.mean_gain());
    gains.shift(k, -shape.mean_gain());
    shape.solve(std::exp(-std::exchange(m.shape_age, 0) / (SHAPE_SECONDS * d_rate_hz)));
}

} // namespace gr::fdsic::kernel
