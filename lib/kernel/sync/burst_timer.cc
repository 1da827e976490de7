#include "kernel/sync/burst_timer.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double LARGEST_DRIFT = 4; // samples; the filter's taps must span it
// At first the path learns from every burst. Then it skips one more for each
// EAGER_SAMPLES that it has seen, up to RAREST. A short burst counts as LEAST_EXAMPLE.
constexpr int64_t EAGER_SAMPLES = 1 << 15, RAREST = 48, LEAST_EXAMPLE = 1024;
constexpr int SHORTEST_PREAMBLE = 16; // fewer samples may be the same by chance

// `count` samples of `from`, delayed.
signal delayed(const sample* from, double delay, int count)
{
    const sample_time shift = sample_time{} + delay;
    signal result(count);
    resample(from - shift.whole, shift.fraction, result.data(), count);
    return result;
}
} // namespace

burst_timer::channel& burst_timer::channel_of(const burst_piece& p)
{
    const sample* first = &p.tx[p.BEFORE];
    const moments m = sum_moments(first, first + 1, std::min(p.length, 1024));
    // Neighbouring samples are this alike only if it takes under half of the band.
    const bool narrow = std::norm(m.yx) > 0.5 * m.xx * m.yy;
    const long centre = std::lround(std::arg(m.yx) / (2 * M_PI) * d_channels.size());
    return d_channels[narrow ? (centre + d_channels.size()) % d_channels.size() : 0];
}

void burst_timer::predict(burst_piece& p)
{
    if (const auto example = std::exchange(d_offered, {}))
        d_path.emplace().learn(example->tx, 0, example->rx, true);
    p.heard = d_path ? d_path->predict(p.tx)
                     : signal(p.tx.begin() + ECHO_TAIL, p.tx.end() - ECHO_LEAD);
    p.turn = d_offset.rate();
    p.heard = turned_back(std::move(p.heard), -p.turn);
}

// Leaves in rx only what the piece is timed by.
void burst_timer::isolate(const burst_piece& p, heard_piece& heard)
{
    signal& rx = heard.rx;
    if (d_path && !heard.earlier.empty()) {
        const signal echoes = turned_back(d_path->predict(heard.earlier), -p.turn);
        const double middle = heard.first + (int(echoes.size()) - p.length) / 2.0;
        const sample gain(std::polar(d_gain, d_phase.drift + p.turn * middle));
        add_rotated(
            echoes.data(), -gain, 0, rx.data(), std::min(echoes.size(), rx.size()));
    }
    // A remote station may send the same preamble at the same moment, so that is left
    // out, as long as most of the burst remains.
    const int half = std::min<int>(heard.first + rx.size(), p.length) / 2;
    const auto first = p.tx.begin() + p.BEFORE, end = first + half + 1;
    const int same =
        std::mismatch(first, end, d_last_start.begin(), d_last_start.end()).first - first;
    d_last_start.assign(first, end);
    if (same >= SHORTEST_PREAMBLE && same <= half)
        rx.erase(rx.begin(), rx.begin() + same - std::exchange(heard.first, same));
}

burst_timer::correction
burst_timer::time(const burst_piece& p, heard_piece heard, double planned, bool sought)
{
    // Off centre, a slide is a part of the turn that was measured.
    const int64_t middle = heard.time + p.length / 2;
    const double slid = d_slide.advance(middle);
    d_phase.drift += d_offset.advance(middle) + slid * d_centre, d_timing.drift += slid;
    d_timing.drift = std::clamp(d_timing.drift, -LARGEST_DRIFT, LARGEST_DRIFT);
    isolate(p, heard);
    // A search has found it to the nearest sample, drift and all.
    const double guess =
        sought ? std::clamp(planned, -0.49, 0.49) : planned + d_timing.drift;
    const auto fit_to = [&](const burst_piece& predicted) {
        return fit_burst(
            predicted.expected() + heard.first, heard.rx.data(), heard.rx.size(), guess);
    };
    channel& here = channel_of(p);
    if (!d_path) { // the first burst is the reference
        d_path.emplace();
        learn(p, here, heard, planned);
        burst_piece again = p;
        predict(again);
        if (const auto fit = fit_to(again))
            measure_image(again, heard, *fit);
        return { 0, d_turn };
    }
    const auto fit = fit_to(p);
    if (!fit)
        return { 0, d_turn };
    d_offset.observe({ p.turn + fit->turn_rate.value, fit->turn_rate.deviation });
    d_slide.observe(fit->slide_rate), d_centre = fit->frequency;

    // Where the burst had to be sought, even a small step is its own.
    if (sought &&
        std::abs(fit->delay - planned - d_timing.drift) > 5 * fit->delay_deviation)
        d_timing.expect_steps();
    const double phase_before = d_applied_phase, expected = planned + d_timing.drift;
    const double step = take_steps(*fit, planned, here.seen == 0);
    if (d_image.is_due(d_phase.stepping()))
        measure_image(p, heard, *fit);
    if (d_applied_phase != phase_before)
        d_turn = d_image.rotate_by(d_applied_phase);
    learn(p,
          here,
          std::move(heard),
          std::clamp<double>(expected + step, -LARGEST_FIT, LARGEST_FIT));
    return { step, d_turn };
}

// Returns the burst's own step in timing, and adds that in phase to the applied one.
double
burst_timer::take_steps(const burst_timing& fit, double planned, bool in_new_channel)
{
    // A burst has no level of its own, so changes in the fitted level show how far the
    // path errs. Its phase errs as far, and in a new channel by any amount.
    if (!in_new_channel) {
        const double gain = std::abs(fit.gain),
                     change = gain / std::exchange(d_gain, gain) - 1;
        d_path_variance += (change * change - d_path_variance) / 4;
    }
    const double doubt = in_new_channel ? M_PI : std::sqrt(d_path_variance);

    const double expected = planned + d_timing.drift;
    double step = d_timing.filter(
        { fit.delay - expected, std::hypot(fit.delay_deviation, doubt / fit.width) },
        fit.width);
    // The ticks hold still, so what keeps the bursts off them is drift.
    const double off =
        step == 0 ? 0 : d_ticks.distance(planned + step, fit.delay_deviation);
    step -= off, d_timing.drift += off / 8;

    // Off centre, an error in the delay is one in phase too.
    const double coupling = step != 0 && off == 0 ? fit.frequency : 0;
    const double turn = std::remainder(
        fit.phase_at(expected + step) - d_phase.drift - d_applied_phase, 2 * M_PI);
    if (std::exchange(d_leaves_turn, false) && !d_phase.stepping())
        return d_phase.drift += turn, step;
    d_applied_phase += d_phase.filter(
        { turn, std::hypot(fit.phase_deviation, doubt, coupling * fit.delay_deviation) });
    // If bursts have no phase of their own, the turn is an error in the delay.
    if (!d_phase.stepping() && !in_new_channel)
        step -= turn * coupling / (coupling * coupling + fit.width * fit.width);
    return step;
}

void burst_timer::measure_image(const burst_piece& p,
                                const heard_piece& heard,
                                const burst_timing& fit)
{
    signal mirrored = p.tx;
    for (sample& s : mirrored)
        s = std::conj(s);
    mirrored = turned_back(d_path->predict(mirrored), -p.turn);
    const signal& rx = heard.rx;
    const int length = rx.size();
    const signal image = delayed(&mirrored[p.MARGIN + heard.first], fit.delay, length);
    signal rest = delayed(p.expected() + heard.first, fit.delay, length);
    const sample scale(1.0 / fit.gain);
    for (int i = 0; i < length; i++)
        rest[i] = rx[i] * scale - rest[i];
    const moments m = centred_parts(image.data(), rest.data(), length, 1)[0];
    const double deviation = measure_match(image.data(), rest.data(), length).deviation;
    if (deviation > 1e-12 && std::isfinite(deviation))
        d_image.observe(m.yx / m.xx, deviation * deviation, d_applied_phase);
}

void burst_timer::learn(const burst_piece& p,
                        channel& here,
                        heard_piece heard,
                        double delay)
{
    const int length = heard.rx.size();
    const int64_t cost = std::max<int64_t>(length, LEAST_EXAMPLE);
    const int64_t seen = std::exchange(here.seen, here.seen + cost);
    if (seen < here.next_example)
        return;
    here.next_example = seen + std::min(cost * seen / EAGER_SAMPLES, cost * RAREST);
    signal rx = turned_back(std::move(heard.rx), p.turn);
    const double middle = heard.first + (length - p.length) / 2.0;
    const sample scale(
        std::polar(1.0, -p.turn * middle - d_phase.drift - d_applied_phase));
    for (sample& value : rx)
        value *= scale;
    const sample_time shift = sample_time{} + delay;
    const auto tx = p.tx.begin() + p.MARGIN + heard.first - shift.whole;
    d_path->learn(
        { tx, tx + ECHO_TAIL + length + ECHO_LEAD }, shift.fraction, rx, seen == 0);
}

void burst_timer::replace_reference(aligned_example example)
{
    forget_reference();
    d_offered = std::move(example);
    d_channels.fill({ LEAST_EXAMPLE, 0 });
}

void burst_timer::forget_reference()
{
    d_path.reset(), d_offered.reset();
    d_channels = {}, d_ticks = {};
    d_gain = 1, d_timing.drift = d_phase.drift = 0;
}

} // namespace gr::fdsic::kernel
