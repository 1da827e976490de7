#include "kernel/sync/burst_timer.h"

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr double LARGEST_DRIFT = 4; // samples; the filter's taps must span it

// `count` samples of `from`, delayed.
signal delayed(const sample* from, double delay, int count)
{
    const sample_time shift = sample_time{} + delay;
    signal result(count);
    resample(from - shift.whole, shift.fraction, result.data(), count);
    return result;
}
} // namespace

double step_filter::filter(double measured, double deviation, double weight)
{
    const double smallest = d_smallest / weight;
    if (std::abs(measured) > std::max(5 * deviation, smallest))
        d_stepping = 16;
    if (d_stepping == 0) {
        drift += deviation < smallest / 10 ? measured : measured / 4;
        return 0;
    }
    d_stepping--;
    return measured;
}

void offset_follower::observe(double turn_rate, double deviation)
{
    constexpr int MEMORY = 1024; // bursts
    d_count = std::min(d_count + 1, MEMORY);
    const double error = turn_rate - d_mean;
    d_mean += error / d_count;
    d_variance += (error * (turn_rate - d_mean) - d_variance) / d_count;
    d_stated_variance += (deviation * deviation - d_stated_variance) / d_count;
}

// A few bursts may agree by chance, so the variance is at least what their fits state.
double offset_follower::frequency() const
{
    const double variance = std::max(d_variance, d_stated_variance);
    return d_mean * d_mean * (d_count - 2) > 25 * variance ? d_mean : 0;
}

void image_follower::observe(complex image, double variance, double phase)
{
    constexpr double KEPT = 0.97;
    d_if_before = KEPT * d_if_before + image * std::polar(1 / variance, 2 * phase);
    d_if_after = KEPT * d_if_after + image / variance;
    d_weight = KEPT * d_weight + 1 / variance;
}

rotation image_follower::rotate_by(double phase) const
{
    const complex turn = std::polar(1.0, phase);
    constexpr double CONVINCING = 20; // nats
    if (std::norm(d_if_after) - std::norm(d_if_before) <= CONVINCING * d_weight)
        return { sample(turn), 0 };
    return { sample(turn), sample(d_if_after / d_weight * (turn - std::conj(turn))) };
}

size_t burst_timer::band_of(const burst_piece& p)
{
    constexpr size_t MOST_BANDS = 128;
    const sample* first = &p.tx[p.BEFORE];
    const moments m = sum_moments(first, first + 1, std::min(p.length, 1024));
    const double centre = std::arg(m.yx), likeness = std::norm(m.yx) / (m.xx * m.yy);
    const auto distance = [&](const band& b) {
        return std::abs(std::remainder(b.centre - centre, 2 * M_PI));
    };
    if (!has_reference()) {
        d_bands = { { centre, {} } };
        return 0;
    }
    if (!is_narrow(m))
        return 0;
    const auto nearest =
        std::min_element(d_bands.begin(), d_bands.end(), [&](auto& a, auto& b) {
            return distance(a) < distance(b);
        });
    const double width = std::sqrt(std::max(1 - likeness, 1e-3)); // RMS
    if (distance(*nearest) < 2 * width || d_bands.size() == MOST_BANDS)
        return nearest - d_bands.begin();
    band added{ centre, nearest->path };
    added.path.predict(p.tx); // so that it has learnt from the examples that it had
    added.path.forget_examples();
    d_bands.push_back(std::move(added));
    return d_bands.size() - 1;
}

// A remote station may send it at the same moment, so it is left out of the fit, as long
// as most of the burst remains.
int burst_timer::preamble_of(const burst_piece& p, int length)
{
    const auto first = p.tx.begin() + p.BEFORE, end = first + length / 2 + 1;
    const int same =
        std::mismatch(first, end, d_last_start.begin(), d_last_start.end()).first - first;
    d_last_start.assign(first, end);
    return same <= length / 2 ? same : 0;
}

void burst_timer::predict(burst_piece& p)
{
    p.band = band_of(p);
    p.heard = d_bands[p.band].path.predict(p.tx);
}

burst_timer::correction burst_timer::time(burst_piece p,
                                          int64_t found,
                                          signal rx,
                                          const signal& earlier,
                                          double planned,
                                          bool sought)
{
    const int preamble = preamble_of(p, rx.size()), length = rx.size() - preamble;
    for (signal* samples : { &p.tx, &p.heard, &rx })
        samples->erase(samples->begin(), samples->begin() + preamble);
    found += preamble, p.length -= preamble;
    reference_path& path = d_bands[p.band].path;
    if (!has_reference()) { // the first burst is the reference
        learn(p, rx, planned, std::polar(1.0, d_applied_phase));
        burst_piece again = p;
        again.heard = path.predict(p.tx);
        if (const auto fit = fit_burst(again.expected(), rx.data(), length, planned))
            measure_image(again, rx, *fit);
        return { 0, d_turn };
    }
    const double offset = d_offset.frequency();
    d_phase.drift += d_offset.advance(found + length / 2);
    if (offset != 0) {
        centre(rx); // DC does not turn
        rx = turned_back(std::move(rx), offset);
    }
    if (!earlier.empty()) {
        const signal echoes = path.predict(earlier);
        const sample gain(std::polar(d_gain, d_phase.drift));
        for (size_t i = preamble; i < echoes.size(); i++)
            rx[i - preamble] -= gain * echoes[i];
    }
    const auto fit = fit_burst(p.expected(), rx.data(), length, planned);
    if (!fit)
        return { 0, d_turn };

    d_offset.observe(offset + fit->turn_rate,
                     std::sqrt(12) * fit->phase_deviation / length);
    d_timing.drift = std::clamp(d_timing.drift, -LARGEST_DRIFT, LARGEST_DRIFT);
    const double expected = planned + d_timing.drift;
    // In a new band, an unexpected step is rather the channel's own delay and phase
    // there.
    const bool known =
        path.has_examples() || sought || d_timing.stepping() || d_phase.stepping();
    double step =
        known ? d_timing.filter(fit->delay - expected, fit->delay_deviation, fit->width)
              : 0;
    if (step != 0) {
        step = d_ticks.snap(planned + step, fit->delay_deviation) - planned;
        const sample_time shift = sample_time{} + (planned + step);
        d_edge.observe(&p.tx[p.BEFORE - shift.whole], rx, shift.fraction, fit->gain);
    }
    const double phase_before = d_applied_phase;
    if (known)
        follow_phase(fit->phase_at(planned + step), fit->phase_deviation);
    if (d_image.is_due(d_phase.stepping()))
        measure_image(p, rx, *fit);
    if (d_applied_phase != phase_before)
        d_turn = d_image.rotate_by(d_applied_phase);
    if (known) {
        d_gain = std::abs(fit->gain);
        learn(p, std::move(rx), fit->delay, fit->gain);
    } else {
        learn(p,
              std::move(rx),
              std::clamp<double>(planned + step, -LARGEST_FIT, LARGEST_FIT),
              std::polar(d_gain, d_phase.drift + d_applied_phase));
    }
    return { step, d_turn };
}

void burst_timer::follow_phase(double phase, double deviation)
{
    const double turn = std::remainder(phase - d_phase.drift - d_applied_phase, 2 * M_PI);
    if (std::exchange(d_leaves_turn, false) && !d_phase.stepping())
        d_phase.drift += turn;
    else
        d_applied_phase += d_phase.filter(turn, deviation);
}

void burst_timer::measure_image(const burst_piece& p,
                                const signal& rx,
                                const burst_timing& fit)
{
    signal mirrored = p.tx;
    for (sample& s : mirrored)
        s = std::conj(s);
    const int length = rx.size();
    const signal image =
        delayed(&d_bands[p.band].path.predict(mirrored)[FIT_MARGIN], fit.delay, length);
    signal rest = delayed(p.expected(), fit.delay, length);
    const sample scale(1.0 / fit.gain);
    for (int i = 0; i < length; i++)
        rest[i] = rx[i] * scale - rest[i];
    const moments m = centred_parts(image.data(), rest.data(), length, 1)[0];
    const double deviation = measure_match(image.data(), rest.data(), length).deviation;
    if (deviation > 1e-12 && std::isfinite(deviation))
        d_image.observe(m.yx / m.xx, deviation * deviation, d_applied_phase);
}

void burst_timer::learn(const burst_piece& p, signal rx, double delay, complex gain)
{
    reference_path& path = d_bands[p.band].path;
    if (!path.wants_example())
        return path.skip_example(rx.size());
    const sample scale(1.0 / gain);
    for (sample& value : rx)
        value *= scale;
    path.add_example(delayed(&p.tx[FIT_MARGIN], delay, ECHO_TAIL + rx.size() + ECHO_LEAD),
                     rx);
}

void burst_timer::replace_reference(const signal& tx, const signal& rx)
{
    const moments m = sum_moments(&tx[ECHO_TAIL], &tx[ECHO_TAIL + 1], rx.size());
    forget_reference();
    d_bands = { { std::arg(m.yx), {} } };
    d_bands[0].path.add_example(tx, rx);
}

void burst_timer::forget_reference()
{
    d_bands.clear(), d_gain = 1, d_timing.drift = d_phase.drift = 0;
    d_ticks = {}, d_edge = {};
}

} // namespace gr::fdsic::kernel
