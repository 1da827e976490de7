#include "kernel/guard/supervisor.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double CONVINCING = 20; // nats
// An automatic filter may have learnt some of the remote signal, and the tracker cannot.
constexpr double PLAUSIBLE = 5;
constexpr double RAISED = 2; // times the usual residual power

// In frames.
constexpr int TRIAL = 170;
constexpr int PROBE_EVERY = 32; // for a prediction that is not heard, or has settled
constexpr int LONG_AGO = 512;
constexpr int LOST_FOR = 16;    // longer than align takes to notice a slip
constexpr int CONVERGED = 48;   // for a tracker that starts afresh
constexpr int SPELL = 64;       // of clipping, that is waited out
constexpr int AFTER_A_RISE = 8; // in which the innovations may explain it

// A filter's gain sees all of tx, so it would learn a remote station's preamble.
bool filter_adapts(const frame_context& c)
{
    return c.adaptation == mode::adaptive && !c.repeats;
}

frame_context held(frame_context c)
{
    c.adaptation = mode::held, c.learning = false;
    return c;
}

channel_pointers samples_of(const transmitters& tx)
{
    channel_pointers pointers{};
    std::transform(
        tx.begin(), tx.end(), pointers.begin(), [](auto& t) { return t->samples(); });
    return pointers;
}

// A converter's rail shows as a largest I or Q value that comes up again and again.
bool is_clipped(const sample* rx, int count)
{
    const auto* parts = reinterpret_cast<const float*>(rx);
    float largest = 0;
    for (int i = 0; i < 2 * count; i += 16) // enough of them to meet a rail this common
        largest = std::max(largest, std::abs(parts[i]));
    const auto [on_rail] = sums(2 * count, [=](int i) {
        const float gap = std::abs(std::abs(parts[i]) - largest);
        return std::array{ gap < 1e-4f * largest ? 1.0f : 0.0f };
    });
    return on_rail > count / 16;
}
} // namespace

supervisor::supervisor(int inputs, int frame) : d_inputs(inputs), d_frame(frame)
{
    restart_tracker();
}

void supervisor::restart_tracker()
{
    d_tracker = std::make_unique<channel_tracker>(d_inputs, d_frame);
    d_tracker_dc.restart();
    d_choice.restart();
    d_hears_tracker = d_inputs > 1 && !d_filter;
    d_lost = d_tracker_unheard = 0;
}

void supervisor::freeze()
{
    d_tracker->halt();
    if (d_filter)
        d_filter->gain.freeze();
}

void supervisor::offer(std::unique_ptr<calibrated_filter> filter, bool trusted)
{
    if (d_filter)
        filter->gain.inherit(d_filter->gain);
    if (trusted)
        d_quiet_dc = filter->dc;
    if (trusted || !d_filter) {
        d_hears_tracker &= d_filter || d_tracker->is_mature();
        adopt(std::move(filter), trusted);
        return;
    }
    d_candidate = std::move(filter);
    d_trial.restart();
    d_on_trial = 0;
}

void supervisor::adopt(std::unique_ptr<calibrated_filter> filter, bool trusted)
{
    d_filter = std::move(filter);
    d_candidate.reset();
    d_installed++;
    if (!d_filter_dc.is_ambiguous())
        d_filter_dc.restart();
    d_filter_is_trusted = trusted;
    if (trusted)
        d_filter->gain.anchor();
    d_departure = {}, d_loop = {}, d_quietest = 0;
    d_filter_rest = 0, d_filter_lag = 0;
}

void supervisor::advance(double samples, bool lost)
{
    d_tracker->advance(samples);
    if (!lost)
        return;
    d_filter_lag += samples;
    if (d_candidate)
        d_candidate->gain.advance(samples / TILE);
    d_unlearnt = PROBE_EVERY;
}

bool supervisor::wants_to_learn(const tx_spectrum& bands) const
{
    if (d_unlearnt + 1 >= PROBE_EVERY || d_since_rise < AFTER_A_RISE || d_lost > 0 ||
        bands.is_narrow())
        return true;
    return !d_tracker->is_resting() && !d_tracker->is_settled() &&
           d_tracker_unheard < LONG_AGO;
}

bool supervisor::is_disturbed() const
{
    return d_learnt && (d_since_rise == 0 || !d_tracker->last_evidence().is_calm);
}

bool supervisor::relies_on_filter() const
{
    return (!d_filter && d_inputs == 1) || d_struggling == CONVERGED;
}

bool supervisor::has_long_heard_tracker() const
{
    return d_filter_unheard >= PROBE_EVERY / 2;
}

bool supervisor::leaves_a_carrier() const
{
    return !d_quiet_dc && (d_hears_tracker ? d_tracker_dc : d_filter_dc).is_ambiguous();
}

supervisor::attempt supervisor::run_filter(const frame_context& c,
                                           calibrated_filter& filter,
                                           const sample* rx,
                                           sample* out)
{
    // Under a tx of pure tones, each filter divides DC differently between its terms.
    const bool shared = &filter == d_filter.get() || d_filter_dc.is_ambiguous();
    if (d_quiet_dc || (d_filter_dc.is_mature() && shared))
        filter.dc = d_quiet_dc.value_or(d_filter_dc.value());
    if (&filter == d_filter.get() && d_filter_lag > 0)
        filter.gain.advance(std::exchange(d_filter_lag, 0) / TILE);
    if (c.adaptation == mode::adaptive)
        filter.gain.set_cautious(c.repeats);
    const auto bandwidth =
        filter_adapts(c) ? std::optional<double>(c.bands.usual_bandwidth) : std::nullopt;
    return { out,
             filter.cancel(samples_of(c.tx), rx, out, c.count, bandwidth, d_workspace),
             filter.dc };
}

supervisor::attempt
supervisor::run_tracker(const frame_context& c, const sample* rx, sample* out)
{
    const sample dc = d_quiet_dc.value_or(d_tracker_dc.value());
    return { out,
             d_tracker->cancel(c.tx, c.bands, rx, dc, out, c.count, c.learning),
             dc };
}

supervisor::attempt supervisor::rehearse(const frame_context& c, const sample* rx)
{
    return d_filter && !d_hears_tracker
               ? run_filter(held(c), *d_filter, rx, d_scratch.data())
               : run_tracker(held(c), rx, d_scratch.data());
}

frame_context supervisor::watch_loop(const frame_context& c, const sample* rx)
{
    const int period = c.tx.size() == 1 ? c.tx[0]->repeats().loop_length() : 0;
    if (!d_filter_is_trusted || c.adaptation != mode::adaptive || period == 0 ||
        2 * period > d_frame) {
        d_loop = {};
    } else if (c.active) {
        const attempt heard = rehearse(c, rx);
        d_loop.measure(heard.residual,
                       heard.fit,
                       period,
                       !(d_hears_tracker && d_tracker->is_plainly_moving()));
    }
    return d_loop.holds() ? held(c) : c;
}

// Samples that are not numbers become their own prediction, so they teach nothing.
const sample* supervisor::mend(const frame_context& c, const sample* rx)
{
    if (energy(rx, c.count) < 1e33f)
        return rx;
    const auto usable = [&](int i) { return is_usable(rx[i], 1e14f); };
    for (int i = 0; i < c.count; i++)
        d_mended[i] = usable(i) ? rx[i] : 0;
    rehearse(c, d_mended.data());
    for (int i = 0; i < c.count; i++)
        if (!usable(i))
            d_mended[i] = is_usable(d_scratch[i], 1e14f) ? -d_scratch[i] : 0;
    return d_mended.data();
}

frame_report
supervisor::process(const frame_context& shared, const sample* given, sample* out)
{
    const sample* rx = mend(shared, given);
    const frame_context c = watch_loop(shared, rx);
    const bool adaptive = c.adaptation == mode::adaptive, was_ready = is_ready();
    const bool judging = adaptive && c.active && c.count >= SHORTEST_FRAME;
    d_learnt = false, d_age += judging, d_unlearnt += judging;

    attempt filtered, tracked;
    if (d_hears_tracker || c.learning)
        tracked = run_tracker(c, rx, d_hears_tracker ? out : d_unheard.data());
    // The one that is not heard is run now and then, and at once if the other does badly.
    const auto has_risen = [&](const attempt& a) {
        return a.fit.out() > RAISED * d_usual * c.count;
    };
    const bool probe =
        judging && (d_candidate || --d_filter_rest <= 0 || has_risen(tracked));
    if (d_filter && (!d_hears_tracker || probe))
        filtered = run_filter(c, *d_filter, rx, d_hears_tracker ? d_unheard.data() : out);
    if (judging && !tracked.residual && has_risen(filtered))
        tracked = run_tracker(c, rx, d_unheard.data());
    if (!filtered.residual || !filter_adapts(c))
        d_filter_lag += c.count;
    // Under a tx that hops, to be better in this band says nothing of the next.
    if (d_filter_is_trusted && c.bands.has_hopped)
        d_candidate.reset();
    if (c.bands.has_moved)
        d_departure = {};
    if (d_candidate && judging)
        try_candidate(c, rx, filtered);
    else if (d_candidate)
        d_candidate->gain.advance(double(c.count) / TILE);
    const bool tracker_heard = filtered.residual && tracked.residual && judging
                                   ? choose(c, filtered, tracked)
                                   : d_hears_tracker;
    for (const auto& [tried, dc] :
         { std::pair{ &filtered, &d_filter_dc }, { &tracked, &d_tracker_dc } })
        if (judging && tried->residual && !tried->fit.misfit() && !tried->fit.stepped())
            dc->measure(tried->residual, c.count, tried->dc);

    const attempt& heard = tracker_heard ? tracked : filtered;
    if (was_ready && c.learning && !heard.fit.misfit())
        measure_phase_noise(c, rx, heard);
    const bool smoothed =
        was_ready && adaptive && c.active && d_smoother.is_on() && !heard.fit.misfit();
    if (smoothed)
        d_smoother.remove(rx, heard.dc, heard.residual, c.count, c.bands.usual_bandwidth);
    if (c.learning)
        learn(c, rx, tracked, smoothed, tracker_heard);
    if (!was_ready) {
        d_changed = adaptive;
        std::copy_n(given, c.count, out);
        const double total = energy(rx, c.count);
        return { total, total, 0, 0, c.active };
    }
    if (heard.residual != out)
        std::copy_n(heard.residual, c.count, out);
    if (smoothed)
        d_smoother.restore_level(out, c.count);
    if (judging)
        watch(c, heard);

    frame_report report{ heard.fit.rx(),
                         heard.fit.out(),
                         heard.fit.prediction(),
                         0,
                         c.active,
                         !tracker_heard && filter_adapts(c) && !c.bands.is_narrow() };
    if (c.adaptation != mode::fixed)
        report.passed =
            d_guard.protect(c.tx, rx, heard.dc, out, heard.fit, c.bands.usual_bandwidth);
    if (report.passed || smoothed)
        report.out = report.passed == c.count ? report.rx : energy(out, c.count);
    for (int i = 0; rx != given && i < c.count; i++)
        if (!is_usable(given[i], 1e14f))
            out[i] = given[i];
    if (d_lost >= LOST_FOR)
        restart_tracker(), d_learnt = false;
    return report;
}

// d_scratch += weight·(the filter's prediction from the new part of tx)
void supervisor::add_new_part(const frame_context& c,
                              const calibrated_filter& filter,
                              float weight)
{
    channel_pointers now = samples_of(c.tx), earlier{}, unrepeated{};
    for (size_t a = 0; a < c.tx.size(); a++)
        if (!(earlier[a] = c.tx[a]->repeats().earlier()))
            std::swap(now[a], unrepeated[a]);
    for (const auto& [tx, share] :
         { std::pair{ now, 0.5f }, { earlier, -0.5f }, { unrepeated, 1.0f } })
        filter.add_prediction(tx, weight * share, d_scratch.data(), c.count, d_workspace);
}

void supervisor::try_candidate(const frame_context& c,
                               const sample* rx,
                               attempt& filtered)
{
    const attempt tried = run_filter(c, *d_candidate, rx, d_on_trial_out.data());
    if (tried.fit.misfit() && filtered.fit.misfit())
        return;
    if (c.repeats) {
        std::fill(d_scratch.begin(), d_scratch.end(), 0);
        add_new_part(c, *d_candidate, 1), add_new_part(c, *d_filter, -1);
    }
    // What pruning gave up was given up on purpose, so it does not count against a
    // filter.
    double allowance =
        std::max(d_candidate->pruning_error - d_filter->pruning_error, 0.0);
    // The tracker makes the small gains, and is checked against a quiet interval's
    // filter.
    if (d_filter_is_trusted)
        allowance = -filtered.fit.out() / c.count / RAISED;
    d_trial.judge({ filtered.residual,
                    tried.residual,
                    c.repeats ? d_scratch.data() : nullptr,
                    c.count,
                    filtered.fit.rx(),
                    allowance });
    if (d_trial.evidence() >= CONVINCING) {
        // One that leaves as little as the interval's did was fitted in quiet too.
        const bool trusted =
            d_filter_is_trusted && tried.fit.out() < RAISED * d_quietest * c.count;
        adopt(std::move(d_candidate), trusted);
        filtered = tried;
    } else if (++d_on_trial >= TRIAL ||
               (d_on_trial >= 4 && d_trial.total() < -5 * CONVINCING)) {
        d_candidate.reset();
    }
}

bool supervisor::choose(const frame_context& c,
                        const attempt& filtered,
                        const attempt& tracked)
{
    const bool hopeless = filtered.fit.out() > 4 * tracked.fit.out();
    // Under a narrow tx the filter's gain needs every frame.
    d_filter_rest = d_choice.evidence() > 0 || c.bands.is_narrow() ? 1
                    : hopeless                                     ? 8 * PROBE_EVERY
                                                                   : PROBE_EVERY;
    if (!d_tracker->has_started() || (filtered.fit.misfit() && tracked.fit.misfit()))
        return d_hears_tracker;
    if (c.repeats) {
        d_tracker->predict_new_part(c.tx, d_scratch.data(), c.count);
        add_new_part(c, *d_filter, -1);
        for (int i = 0; d_hears_tracker && i < c.count; i++)
            d_scratch[i] = -d_scratch[i];
    }
    const attempt &heard = d_hears_tracker ? tracked : filtered,
                  &other = d_hears_tracker ? filtered : tracked;
    const double nats = d_choice.judge({ heard.residual,
                                         other.residual,
                                         c.repeats ? d_scratch.data() : nullptr,
                                         c.count,
                                         heard.fit.rx(),
                                         0 });
    const double for_tracker = d_hears_tracker ? -nats : nats;
    if (d_choice.evidence() >=
        (d_hears_tracker || d_filter_is_trusted ? CONVINCING : PLAUSIBLE)) {
        // The filter had long been the better one, so a fresh one may be again.
        d_changed |= d_tracker_unheard >= LONG_AGO;
        d_hears_tracker = !d_hears_tracker;
        d_choice.restart();
    }
    if (!d_filter_is_trusted)
        return d_hears_tracker;

    const auto [apart] =
        sums(c.count, [a = filtered.residual, b = tracked.residual](int i) {
            return std::array{ (at(a, i) - at(b, i)).norm() };
        });
    d_departure.measure(
        apart / (filtered.fit.prediction() + 1e-30), for_tracker, CONVINCING);
    if (for_tracker < CONVINCING && tracked.fit.out() > RAISED * d_quietest * c.count)
        d_filter_rest = 1;
    return d_hears_tracker && (!d_departure.is_beyond_proof() || for_tracker > PLAUSIBLE);
}

void supervisor::measure_phase_noise(const frame_context& c,
                                     const sample* rx,
                                     const attempt& heard)
{
    if (++d_learnt_frames > 32 && d_learnt_frames % (d_smoother.is_on() ? 8 : 16) != 0)
        return;
    if (c.repeats)
        c.tx[0]->new_samples(d_scratch.data());
    d_smoother.measure(
        rx, heard.dc, heard.residual, c.repeats ? d_scratch.data() : nullptr, c.count);
}

// With `smoothed`, the residual that is heard has lost its phase noise.
void supervisor::learn(const frame_context& c,
                       const sample* rx,
                       const attempt& tracked,
                       bool smoothed,
                       bool heard)
{
    d_unlearnt = 0;
    // The receiver's clipping would be learnt as the amplifier's. If it lasts, though,
    // that is better than a stale channel.
    const bool clipped = d_tracker->is_mature() &&
                         tracked.fit.out() > 1e-4 * tracked.fit.rx() &&
                         is_clipped(rx, c.count);
    d_clipped = std::clamp(d_clipped + (clipped ? 1 : -1), 0, 2 * SPELL);
    if (clipped && d_clipped <= SPELL)
        return;
    // In an underflow rx is quiet, and the channel is not to blame.
    const bool far_louder =
        tracked.fit.rx() > 1e4 * (tracked.fit.prediction() +
                                  c.count * d_tracker->power() * c.bands.mean_power);
    if (tracked.fit.misfit() || (far_louder && d_tracker->has_started())) {
        d_lost += tracked.fit.rx() > tracked.fit.prediction() / 100;
        return;
    }
    d_lost = 0;
    // The part of the frame before a step does not fit the gain after it.
    if ((d_stepped = tracked.fit.stepped())) {
        d_tracker_dc.restart(), d_filter_dc.restart();
        return;
    }
    const sample* residual = tracked.residual;
    if (smoothed) {
        residual = d_scratch.data();
        std::copy_n(tracked.residual, c.count, d_scratch.begin());
        if (!heard)
            d_smoother.remove(
                rx, tracked.dc, d_scratch.data(), c.count, c.bands.usual_bandwidth);
        d_smoother.restore_mean(d_scratch.data(), c.count);
    }
    d_tracker->learn(c.tx, c.bands, residual, c.count);
    d_learnt = d_tracker->has_started();
}

// A louder residual alone is no change: it may be a remote station that has keyed on.
void supervisor::watch(const frame_context& c, const attempt& heard)
{
    const auto count = [](int& frames, bool on) {
        frames = on ? std::min(frames + 1, 1 << 20) : 0;
    };
    count(d_filter_unheard, d_hears_tracker), count(d_tracker_unheard, !d_hears_tracker);
    const bool copes = d_hears_tracker && d_tracker->last_evidence().is_calm;
    d_struggling = std::clamp(d_struggling + (copes ? -1 : 1), 0, CONVERGED);
    const double power = heard.fit.out() / c.count;
    count(d_since_rise, power <= RAISED * d_usual || d_usual == 0);
    if (!heard.fit.misfit())
        d_usual += (power - d_usual) /
                   (power > RAISED * d_usual || RAISED * power < d_usual ? 2 : 64);
    d_quietest = d_quietest > 0 ? std::min(d_quietest, d_usual) : d_usual;

    const bool surprised = heard.fit.misfit() || c.amplifier_surprised ||
                           (d_learnt && !d_tracker->last_evidence().is_calm);
    if (!(surprised && d_since_rise < AFTER_A_RISE) && !heard.fit.stepped())
        return;
    if (heard.fit.stepped())
        d_quiet_dc.reset();
    d_tracker_unheard = 0;
    // No filter can follow a channel that was moving already.
    d_changed |= d_filter_unheard < LONG_AGO || !d_tracker->is_plainly_moving();
}

} // namespace gr::fdsic::kernel
