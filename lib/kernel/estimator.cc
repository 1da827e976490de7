#include "kernel/estimator.h"

#include "kernel/track/line_search.h"

namespace gr::fdsic::kernel {

namespace {
// The amplifier times the taps is bilinear, so a fresh start takes a few rounds.
constexpr int MOST_ROUNDS = 8;
constexpr int TEACHING_ROUNDS = 4;
constexpr float PEAKS[] = { 5, 12, 9, 7, 5, 3 }; // of lessons, in unit powers

constexpr double SLOW_TURN = 0.1; // radians in a frame, which a slope predicts to −60 dB

// A radar's tracker follows no echo, so it takes long frames and few solves, as at a high
// rate.
double tracked_rate_hz(const settings& given)
{
    return given.keep_moving ? std::max(given.samp_rate, 25e6) : given.samp_rate;
}

template <typename Items, typename Test>
bool any(Items& items, Test test)
{
    return std::any_of(items.begin(), items.end(), test);
}
} // namespace

estimator::estimator(const settings& given)
    : d_rate_hz(tracked_rate_hz(given)),
      d_frame(frame_length(d_rate_hz)),
      d_kept_tx(given.keep_tx),
      d_reports(given.rx_channels),
      d_due(given.tx_channels),
      d_workers(std::max(given.tx_channels, given.rx_channels))
{
    for (int a = 0; a < given.tx_channels; a++) {
        d_tx.emplace_back(is_kept(given, a) ? 0 : offset_turn(given));
        d_amplifiers.emplace_back(a, given.rx_channels, d_rate_hz);
    }
    for (int j = 0; j < given.rx_channels; j++)
        d_receivers.push_back(std::make_unique<kernel::receiver>(given, d_rate_hz));
}

// Tasks on the workers only read what is shared, so threads change no result.
const std::vector<frame_report>& estimator::process(const sample* const* tx,
                                                    const sample* const* rx,
                                                    sample* const* out,
                                                    int count,
                                                    mode m,
                                                    look_ahead* ahead)
{
    const int inputs = d_tx.size(), outputs = d_receivers.size();
    for (int a = 0; a < inputs; a++)
        if (d_tx[a].take(tx[a], count, m == mode::adaptive))
            restart(a);
    if (m != mode::fixed)
        d_workers.run(inputs, [&](int a) { d_tx[a].send(bandwidth(), ahead); });
    advance(count, false);
    share_images();

    const bool active = any(d_tx, [](auto& t) { return t.is_active(); });
    const bool spoilt = any(d_tx, [](auto& t) { return t.level().is_too_loud(); });
    for (int j = 0; j < outputs && active && !spoilt; j++)
        teach(j, rx[j], count);

    double floor = HIGHEST_FLOOR;
    for (auto& r : d_receivers)
        floor = std::min(floor, r->decisions().floor());
    const auto find_due = [&](bool risen) {
        for (int a = 0; a < inputs; a++)
            d_due[a] =
                m == mode::adaptive && !d_linear &&
                d_amplifiers[a].is_due(
                    d_tx[a], floor, risen, d_receivers[0]->state.still.bands(a).stays());
    };
    find_due(false);
    const frame_context context{ d_tx,   count,  m,
                                 active, spoilt, any(d_due, [](bool due) { return due; }) };
    d_workers.run(outputs,
                  [&](int j) { d_receivers[j]->listen(context, rx[j], out[j]); });

    // The amplifiers may be what was wrong, unless another receiver still bears them out.
    if (any(d_receivers, [](auto& r) { return r->last_verdict().lost; }) &&
        !any(d_receivers, [](auto& r) { return r->state.is_known(); }))
        for (amplifier_belief& amplifier : d_amplifiers)
            amplifier.doubt();
    if (any(d_receivers, [](auto& r) {
            return r->last_verdict().risen || r->learning.has_forgotten();
        })) {
        find_due(true);
        // tx may have become another signal, or a remote station may have joined in.
        for (transmitter& t : d_tx)
            t.repeats().search_soon();
    }
    const auto progressed = [this] {
        return any(d_receivers, [](auto& r) { return r->learning.has_progressed(); });
    };
    learn_amplifiers(d_tx, progressed());
    for (int round = 1; round < MOST_ROUNDS && progressed(); round++) {
        d_workers.run(outputs, [&](int j) { d_receivers[j]->repeat(d_tx); });
        learn_amplifiers(d_tx, true);
    }
    d_workers.run(outputs,
                  [&](int j) { d_reports[j] = d_receivers[j]->finish(context); });
    if (m == mode::adaptive)
        for (const int a : d_kept_tx)
            retune(a, out[a % outputs], count);
    return d_reports;
}

// A kept tx is another station's, with an oscillator of its own. The output still holds
// it.
void estimator::retune(int a, const sample* out, int count)
{
    kernel::receiver& r = *d_receivers[a % d_receivers.size()];
    const int lag = r.state.apparent_lag(a, r.state.still.lag(a));
    const double offset = find_carrier_offset(out,
                                              d_tx[a].samples() + END - count - lag,
                                              count,
                                              r.learning.bandwidth(),
                                              r.state.turn)
                              .value_or(r.state.own_turn(a));
    if (std::abs(offset) * d_frame < SLOW_TURN)
        return;
    d_tx[a].retune(offset);
    for (auto& each : d_receivers)
        each->state.retune(a);
}

void estimator::teach(int j, const sample* rx, int count)
{
    kernel::receiver& r = *d_receivers[j];
    if (!r.has_teacher() || !r.begin_teaching(d_tx, rx, count, error(j)))
        return;
    if (!any(d_receivers, [](auto& other) { return other->state.is_known(); }))
        for (size_t a = 0; a < d_tx.size(); a++)
            d_amplifiers[a].straighten(d_tx[a]);

    // A filter knows nothing of amplitudes beside a constant envelope's.
    const bool constant = any(d_tx, [](auto& t) {
        return t.peak(FRAME) * FRAME < 1.05f * t.energy_at(BEFORE, FRAME);
    });
    if (r.learning.bandwidth() >= NARROW || constant) {
        for (int round = 0; round < TEACHING_ROUNDS; round++)
            r.teach(d_tx, round > 0), learn_amplifiers(d_tx, true);
    } else {
        // One frame of a narrow tx holds too few amplitudes and phases to show a filter.
        transmitters varied = d_tx;
        for (size_t round = 0; round < 2 * std::size(PEAKS); round++) {
            for (size_t a = 0; a < varied.size(); a++)
                varied[a].vary(d_tx[a], PEAKS[round / 2], round / 2 + 0.5 * a);
            r.teach(varied, round % 2), learn_amplifiers(varied, true);
        }
    }
    const double share = r.end_teaching();
    for (amplifier_belief& amplifier : d_amplifiers)
        amplifier.discount(share);
}

// One after another, on what the last has left: transmitters that send the same would
// otherwise each correct the same error.
void estimator::learn_amplifiers(const transmitters& tx, bool all)
{
    bool learnt = false;
    for (size_t a = 0; a < d_tx.size() && !d_linear; a++) {
        for (size_t j = 0; j < d_receivers.size() && (all || d_due[a]); j++) {
            kernel::receiver& r = *d_receivers[j];
            if (r.learning.epoch() && r.state.is_known() &&
                (r.last_lesson().known_noise ||
                 (r.learning.may_spend() && r.learning.has_the_path())))
                d_amplifiers[a].learn(tx[a], j, r.state, r.learning, r.last_lesson()),
                    learnt = true;
        }
    }
    if (!learnt)
        return;
    for (size_t a = 0; a < d_tx.size(); a++)
        d_amplifiers[a].apply(d_tx[a]);
    share_images();
}

// Every mixer is tuned alike, so the receivers' images turn as the first transmitter's
// does.
void estimator::share_images()
{
    for (size_t j = 0; j < d_receivers.size(); j++) {
        channel& state = d_receivers[j]->state;
        state.image = d_tx[0].mixer_image(),
        state.image.gain = d_amplifiers[0].rx_image(j);
        for (size_t a = 1; a < d_tx.size(); a++)
            state.image_excess[a] = d_amplifiers[a].rx_image(j) - state.image.gain;
    }
}

double estimator::bandwidth() const { return d_receivers[0]->learning.bandwidth(); }

double estimator::error(int j) const
{
    double share = d_receivers[j]->learning.error(d_receivers[j]->state);
    for (const amplifier_belief& amplifier : d_amplifiers)
        share += amplifier.expected_error() / d_amplifiers.size();
    return share;
}

void estimator::advance(double samples, bool lost)
{
    for (auto& r : d_receivers)
        r->advance(samples, lost);
    for (amplifier_belief& amplifier : d_amplifiers)
        amplifier.advance(samples);
}

// A transmitter that has never been heard has taught nothing that its new scale spoils.
void estimator::restart(int input)
{
    d_amplifiers[input] = amplifier_belief(input, d_receivers.size(), d_rate_hz);
    for (auto& r : d_receivers) {
        const per_band<float>& information = r->state.still.information()[input];
        if (any(information, [](float level) { return level > 0; }))
            r->restart();
    }
}

void estimator::set_linear(bool linear)
{
    if (std::exchange(d_linear, linear) || !linear)
        return;
    for (size_t a = 0; a < d_tx.size(); a++)
        d_tx[a].set_amplifier(amplifier_curve(),
                              { 0, d_tx[a].image().phase, d_tx[a].image().turn }),
            restart(a);
}

void estimator::skip(double samples)
{
    advance(samples, true);
    for (transmitter& t : d_tx)
        t.skip(samples);
}

void estimator::shift(int input, int by)
{
    for (auto& r : d_receivers)
        r->shift(input, by);
}

} // namespace gr::fdsic::kernel
