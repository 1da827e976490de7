// How a supervisor takes a frame. supervisor_choice.cc has how it chooses a prediction.
#include "kernel/guard/supervisor.h"

namespace gr::fdsic::kernel {

namespace {
// In frames.
constexpr int LOST_FOR = 16;    // longer than align takes to notice a slip
constexpr int CONVERGED = 48;   // for a tracker that starts afresh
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
        d_loop.measure(*c.tx[0],
                       heard.residual,
                       heard.fit,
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
    d_learnt = false, d_unlearnt += judging;

    attempt filtered, tracked;
    if (d_hears_tracker || c.learning)
        tracked = run_tracker(c, rx, d_hears_tracker ? out : d_unheard.data());
    // The one that is not heard is run now and then, and at once if the other does badly.
    const auto has_risen = [&](const attempt& a) {
        return a.fit.out() > RAISED * d_usual * c.count;
    };
    const bool unseen =
        d_filter_is_trusted && !d_tracker_is_plain && is_beyond_quiet(c, tracked);
    const bool probe =
        judging && (d_candidate || --d_filter_rest <= 0 || has_risen(tracked) || unseen);
    if (d_filter && (!d_hears_tracker || probe))
        filtered = run_filter(c, *d_filter, rx, d_hears_tracker ? d_unheard.data() : out);
    if (judging && !tracked.residual && has_risen(filtered))
        tracked = run_tracker(c, rx, d_unheard.data());
    if (!filtered.residual || !filter_adapts(c))
        d_filter_lag += c.count;
    if (c.bands.has_hopped && judging)
        allow_for_hops(c);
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
        d_smoother.restore_level(out, c.count, c.bands.is_narrow());
    if (judging)
        watch(c, heard);

    frame_report report{ heard.fit.rx(),
                         heard.fit.out(),
                         heard.fit.prediction(),
                         0,
                         c.active,
                         !tracker_heard && filter_adapts(c) && !c.bands.is_narrow(),
                         c.bands.usual_bandwidth };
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
    if (d_clipping.spoils(rx,
                          c.count,
                          d_tracker->is_mature() &&
                              tracked.fit.out() > 1e-4 * tracked.fit.rx()))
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
