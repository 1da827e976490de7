#include "kernel/estimator.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int HOPELESS_FRAMES = 32; // longer than a fresh tracker takes to converge

template <typename Items, typename Test>
bool any(const Items& items, Test test)
{
    return std::any_of(items.begin(), items.end(), test);
}

// Its late echoes are in rx while it counts for no information, and that would pass for a
// change of the channel.
bool ends_beside_frame(const std::unique_ptr<transmitter>& tx)
{
    return tx->is_beside_frame() &&
           energy(tx->samples(), BEFORE + tx->count() + AFTER) > 0;
}
} // namespace

estimator::estimator(int tx_channels, int rx_channels, double rate_hz)
    : d_frame(frame_length(rate_hz)),
      d_bands(tx_channels),
      d_reports(rx_channels),
      d_harmful_frames(rx_channels),
      d_workers(std::max(tx_channels, rx_channels))
{
    for (int a = 0; a < tx_channels; a++) {
        d_tx.push_back(std::make_unique<transmitter>());
        d_amplifiers.emplace_back(a, rx_channels);
    }
    for (int j = 0; j < rx_channels; j++)
        d_receivers.push_back(std::make_unique<supervisor>(tx_channels, d_frame));
}

const std::vector<frame_report>& estimator::process(const sample* const* tx,
                                                    const sample* const* rx,
                                                    sample* const* out,
                                                    int count,
                                                    mode m)
{
    d_workers.run(d_tx.size(), [&](int a) {
        d_tx[a]->held = m == mode::held;
        d_tx[a]->bandwidth = d_bands.usual_bandwidth;
        d_tx[a]->audible = d_tx.size() == 1 && any(d_reports, [](auto& r) {
                               return r.predicted > 2 * r.out;
                           });
        d_tx[a]->begin(tx[a], count, m != mode::fixed);
        if (d_tx[a]->was_rescaled())
            d_amplifiers[a] = amplifier_tracker(a, d_receivers.size());
        // It is formed on first use, which must not be by two receivers at once.
        if (d_tx.size() > 1 || d_receivers.size() > 1)
            d_tx[a]->sent();
    });
    if (any(d_tx, [](auto& t) { return t->was_rescaled(); }))
        restart();
    if (m == mode::held && !d_was_held)
        for (auto& receiver : d_receivers)
            receiver->freeze();
    d_was_held = m == mode::held;

    const bool active = any(d_tx, [](auto& t) { return t->is_active(); });
    const bool learning =
        m == mode::adaptive && active && count >= SHORTEST_FRAME &&
        (any(d_receivers, [&](auto& r) { return r->wants_to_learn(d_bands); }) ||
         any(d_amplifiers, [](auto& a) { return a.is_surprised(); }) ||
         any(d_tx, [](auto& t) { return t->has_rare_peak(); })) &&
        !any(d_tx, [](auto& t) { return t->is_too_loud(); }) &&
        any(d_tx, [](auto& t) { return t->is_active() && !t->is_beside_frame(); }) &&
        (d_tx.size() == 1 || !any(d_tx, ends_beside_frame));
    d_bands.has_moved = d_bands.has_new_band = false;
    if (learning)
        measure_bands();
    const frame_context context{
        d_tx,     d_bands,
        count,    m,
        active,   any_repeats(d_tx),
        learning, any(d_amplifiers, [](auto& a) { return a.is_surprised(); }),
    };
    process_receivers(context, rx, out);
    // tx may have become another signal, or a remote station may have joined in.
    if (any(d_receivers, [](auto& r) { return r->is_disturbed(); }) ||
        d_bands.has_new_band)
        for (auto& transmitter : d_tx)
            transmitter->repeats().search_soon();
    if (learning && !any(d_receivers, [](auto& r) { return !r->is_new(); }))
        for (amplifier_tracker& amplifier : d_amplifiers)
            amplifier.unsettle();
    if (learning && !d_linear)
        learn_amplifiers();
    for (size_t j = 0; j < d_receivers.size() && learning && d_tx.size() > 1; j++)
        watch(j, count);
    advance(count, false, learning);
    return d_reports;
}

// Each only reads what the transmitters have formed, so threads change no result.
void estimator::process_receivers(const frame_context& c,
                                  const sample* const* rx,
                                  sample* const* out)
{
    const auto process = [&](int j) {
        d_reports[j] = d_receivers[j]->process(c, rx[j], out[j]);
    };
    const int count = d_receivers.size();
    for (size_t a = 0; a < d_tx.size() && count > 1 && c.repeats; a++)
        d_tx[a]->novel();
    // The new part of a narrow tx is formed afresh, in one buffer, at each use.
    if (count > 1 && !(c.repeats && any(d_tx, [](auto& t) { return t->is_narrow(); })))
        return d_workers.run(count, process);
    for (int j = 0; j < count; j++)
        process(j);
}

// With several transmitters there may be no filter to stand by, so a tracker that has
// gone astray starts again. In an underflow rx is quiet, and the tracker is not to blame.
void estimator::watch(int receiver, int count)
{
    const frame_report& frame = d_reports[receiver];
    const bool harmful = d_receivers[receiver]->hears_tracker() &&
                         frame.passed > count / 2 && frame.predicted > frame.rx / 10 &&
                         frame.predicted < 100 * frame.rx;
    int& frames = d_harmful_frames[receiver];
    frames = harmful ? frames + 1 : 0;
    if (frames == HOPELESS_FRAMES)
        d_receivers[receiver]->restart_tracker(), frames = 0;
}

// What a narrow tx taught would only mislead under a far wider one.
void estimator::measure_bands()
{
    const double before = d_bands.usual_bandwidth;
    d_bands.measure(d_tx);
    if (d_bands.has_moved && d_bands.bandwidth > 4 * std::max<double>(before, NARROW)) {
        restart();
        d_bands.measure(d_tx);
    }
}

void estimator::restart()
{
    d_bands.forget();
    for (auto& receiver : d_receivers)
        if (receiver->tracker().has_started())
            receiver->restart_tracker();
}

// One at a time: transmitters that send the same would each correct the same error.
void estimator::learn_amplifiers()
{
    std::vector<channel_tracker*> learners;
    for (auto& receiver : d_receivers)
        learners.push_back(receiver->learner());
    bool updated = false;
    for (size_t k = 0, first = d_next_amplifier; k < d_amplifiers.size(); k++) {
        const size_t a = (first + k) % d_amplifiers.size();
        if (d_amplifiers[a].learn(d_tx, d_bands, learners, !updated))
            updated = true, d_next_amplifier = a + 1;
    }
}

void estimator::advance(double samples, bool lost, bool learnt)
{
    for (auto& receiver : d_receivers)
        receiver->advance(samples, lost);
    for (size_t a = 0; a < d_tx.size(); a++) {
        d_tx[a]->advance(samples);
        d_amplifiers[a].advance(samples, learnt);
    }
}

void estimator::set_linear(bool linear)
{
    if (std::exchange(d_linear, linear) || !linear)
        return;
    for (size_t a = 0; a < d_tx.size(); a++) {
        d_tx[a]->make_linear();
        d_amplifiers[a] = amplifier_tracker(a, d_receivers.size());
    }
    restart();
}

void estimator::skip(double samples) { advance(samples, true, false); }

void estimator::shift(int input, int by)
{
    for (auto& receiver : d_receivers)
        if (std::abs(by) < EARLY_TAPS || d_tx.size() > 1)
            receiver->tracker().shift(by, input);
        else // the strongest path would leave the taps
            receiver->restart_tracker();
}

} // namespace gr::fdsic::kernel
