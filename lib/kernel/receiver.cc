#include "kernel/receiver.h"

namespace gr::fdsic::kernel {

namespace {
constexpr float LARGEST = 1e14f;  // a frame of larger samples would overflow its sums
constexpr double UNPROVED = 1e-3; // of the information: enough to say where tx has been
constexpr double SLOPE_ERROR = TOLERATED / 3; // of the floor: a smaller one is left out

constexpr double PARTLY_SWEPT = 1.3; // times the band that one frame crosses

// The response to one sample at tx's RMS. A second at right angles takes the images out.
void measure_taps(const calibrated_filter& filter, int input, float scale, sample* out)
{
    const spectrum silence(BINS);
    spectrum impulse(BINS), heard(FRAME);
    channel_pointers tx;
    tx.fill(&silence[BEFORE]), tx[input] = &impulse[BEFORE];
    std::fill_n(out, TAPS, 0);
    for (const sample phase : { sample(1), sample(0, 1) }) {
        impulse[BEFORE + EARLY_TAPS] = scale > 0 ? phase / scale : 0;
        filter.predict(tx, TAPS, heard.data());
        for (int tap = 0; tap < TAPS; tap++)
            out[tap] += heard[tap] * std::conj(phase) * (scale / 2);
    }
}
} // namespace

receiver::receiver(const settings& given, double rate_hz)
    : state(given.tx_channels,
            rate_hz,
            given.keep_moving ? STILL_SECONDS * given.samp_rate : 0),
      learning(given.tx_channels, rate_hz),
      d_kept_tx(given.keep_tx),
      d_supervisor(frame_length(rate_hz)),
      d_leakage(offset_turn(given)),
      d_phase_noise(given.tx_channels),
      d_local_taps(rate_hz, given.keep_tx)
{
}

void receiver::offer(std::unique_ptr<calibrated_filter> filter, bool quiet, mode m)
{
    if (quiet)
        d_supervisor.trust(true);
    d_teacher_is_quiet = quiet;
    d_installed++;
    (m == mode::fixed ? d_fixed : d_teacher) = std::move(filter);
}

void receiver::advance(double samples, bool lost)
{
    state.advance(samples), learning.advance(samples), d_supervisor.advance(samples);
    d_removal.advance(samples, lost), d_leakage.advance(samples),
        d_local_taps.advance(samples);
    if (lost)
        learning.drop_epoch();
}

void receiver::shift(int input, int by)
{
    d_supervisor.shift(input, by);
    if (!state.shift(input, by))
        restart();
}

void receiver::restart()
{
    state.clear();
    d_supervisor.forget_proved();
}

sample receiver::dc() const
{
    if (d_fixed)
        return d_fixed->dc;
    // Behind a pole, an interval's mean is the interference's tail at that moment.
    return d_quiet_dc && d_removal.rate() == 0 ? *d_quiet_dc : d_dc.value();
}

void receiver::predict(const frame_context& c)
{
    sample* y = d_prediction.data();
    if (d_fixed) {
        d_fixed->predict(samples_of(c.tx, c.count), c.count, y);
    } else {
        state.predict(spectra_of(c.tx), c.count, SLOPE_ERROR * d_supervisor.floor(), y);
    }
    const auto compare = [&](const sample* rx) {
        d_frame = { d_heard = rx, dc(), y, d_frame.residual, c.count };
        if (d_removal.rate() > 0)
            d_removal.restore(rx, y, c.count, d_restored.data()),
                d_frame.rx = d_restored.data();
        if (d_leakage.is_on())
            d_leakage.remove(d_frame.rx, c.count, d_restored.data()),
                d_frame.rx = d_restored.data();
        d_frame.compare();
    };
    compare(d_given);
    if (d_frame.whole().rx < LARGEST * LARGEST)
        return;
    // Samples that are not numbers become their own prediction, so they teach nothing.
    for (int i = 0; i < c.count; i++)
        d_mended[i] = is_usable(d_given[i], LARGEST) ? d_given[i] : y[i] + d_frame.dc;
    compare(d_mended.data());
    for (int i = 0; i < c.count; i++)
        if (!is_usable(d_given[i], LARGEST))
            d_frame.residual[i] = 0;
}

void receiver::remove_phase_noise(const frame_context& c, bool measure)
{
    d_smoothed = state.is_known() && !d_frame.whole().misfit && c.active &&
                 d_phase_noise.remove(state,
                                      c.tx,
                                      d_frame.prediction,
                                      d_frame.residual,
                                      c.count,
                                      learning.bandwidth(),
                                      measure);
    state.is_steered = smoother().is_on();
    // So far it has been taken for motion. What does move will be found again.
    if (d_smoothed && !std::exchange(d_had_phase_noise, true))
        state.stop();
}

// A kept tx is modelled, so that it is no noise to the rest, and then put back.
void receiver::restore_kept(const frame_context& c)
{
    static const spectrum silence(BINS);
    channel_pointers samples = samples_of(c.tx, c.count);
    sent_spectra sent = spectra_of(c.tx);
    for (const int a : d_kept_tx)
        samples[a] = &silence[END - c.count], sent[a] = nullptr;

    sample* removed = d_scratch.data();
    if (d_fixed)
        d_fixed->predict(samples, c.count, removed);
    else
        state.predict(sent, c.count, SLOPE_ERROR * d_supervisor.floor(), removed);
    // What has been taken from the residual since the prediction, such as phase noise,
    // stays out.
    each(c.count, [=, f = d_frame, offset = cx(d_frame.dc)](int i) {
        const cx mended = at(f.rx, i) - offset - at(f.prediction, i) - at(f.residual, i);
        put(f.prediction, i, at(removed, i) + mended);
    });
    d_frame.compare();
}

void receiver::taps(const transmitters& tx, double time, sample* out) const
{
    for (size_t a = 0; a < tx.size(); a++, out += TAPS) {
        if (d_fixed) {
            measure_taps(*d_fixed, a, tx[a].level().scale(), out);
            continue;
        }
        state.taps(a, time, tx[a].gain(), out);
        // Each tap holds the carrier as it was when its sample was sent.
        sample phasor[TAPS];
        const iq_image& carrier = tx[a].carrier();
        const double phase = carrier.phase + carrier.turn * (time + EARLY_TAPS);
        fill_phasor(phasor, TAPS, std::polar(1.0, phase), -carrier.turn);
        std::transform(out, out + TAPS, phasor, out, std::multiplies());
    }
}

void receiver::listen(const frame_context& c, const sample* rx, sample* out)
{
    d_given = rx, d_frame.residual = out, d_verdict = {}, d_smoothed = false;
    d_leakage.follow(state, c.count);
    predict(c);
    if (c.adaptation != mode::adaptive)
        return state.halt();

    d_verdict = d_supervisor.judge(c, d_frame, state, learning);
    if (d_verdict.stepped)
        d_dc.restart(dc()), d_quiet_dc.reset();
    else if (c.active && c.count >= SHORTEST_FRAME && !d_frame.whole().misfit)
        d_dc.measure(d_frame.whole(), d_frame.dc), d_leakage.measure(out, c.count);
    // Samples that were no numbers have no residual, and would count as the best.
    remove_phase_noise(c,
                       d_verdict.learn && c.active && c.count >= SHORTEST_FRAME &&
                           d_heard == d_given);
    if (!d_verdict.learn || d_verdict.returned)
        learning.drop_epoch();
    if (!d_verdict.learn)
        return;

    // The state learns from rx as it would be without the phase noise.
    const sample *steady = d_frame.rx, *residual = out;
    if (d_smoothed) {
        steady = d_steady.data(), residual = d_scratch.data();
        std::copy_n(out, c.count, d_scratch.begin());
        d_phase_noise.restore_means(d_scratch.data(), c.count);
        each(c.count, [=, f = d_frame, x = d_steady.data()](int i) {
            put(x, i, at(f.prediction, i) + at(residual, i) + cx(f.dc));
        });
    }
    d_lesson = { d_supervisor.floor(), d_verdict.risen, {}, longest_chirp(c.tx) };
    // A slow chirp shows too little at a time to tell motions apart, as a hop does.
    for (size_t a = 0; a < c.tx.size(); a++)
        if (c.tx[a].repeats().swept_band() > PARTLY_SWEPT * learning.bandwidth())
            state.forget_motion(a);
    // Before chirps were recognised, a remote one may have been fitted as an echo.
    if (d_lesson.chirp_length > 0 && !std::exchange(d_had_chirps, true) &&
        !d_supervisor.is_trusted())
        state.still.discount(UNPROVED, band_levels(c.tx.size()));
    learning.learn(state, c.tx, steady, d_frame.dc, residual, c.count, d_lesson);
}

void receiver::repeat(const transmitters& tx)
{
    if (learning.has_progressed() && !d_verdict.jumped)
        learning.repeat(state, tx, d_lesson);
    else
        learning.close_epoch();
}

void receiver::measure_removal(const frame_context& c)
{
    if (c.adaptation != mode::adaptive || !state.is_known() || c.spoilt ||
        d_frame.whole().misfit || d_supervisor.holds_for_a_loop() ||
        learning.bandwidth() * FRAME < ENOUGH_FOR_A_GAIN)
        return d_removal.interrupt();
    const bool known = d_removal.rate() > 0;
    d_removal.measure(d_heard, d_frame.prediction, c.count, d_frame.dc);
    // What has passed for DC until the pole was found may have been its tail.
    const double tail =
        d_removal.rate() / 2 * d_supervisor.interference() / learning.bandwidth();
    if (!known && std::norm(dc()) < PLAUSIBLE * tail)
        d_dc.restart(0), d_removal.advance(0, true);
}

frame_report receiver::finish(const frame_context& c)
{
    // The frame has not been put out yet, so it gets what it has just taught.
    if (learning.has_revised() && !d_verdict.jumped)
        predict(c), remove_phase_noise(c, false);
    sample* out = d_frame.residual;
    tile_fit whole = d_frame.whole();
    bool transmitting = c.active || whole.prediction > 2 * whole.residual;
    if (c.adaptation == mode::adaptive && transmitting && !c.spoilt)
        d_supervisor.observe(d_frame, state, learning);
    measure_removal(c);

    d_was_known |= state.is_known();
    const int last = std::min(c.count, 64);
    d_last_power = energy(out + c.count - last, last) / last;
    if (!d_fixed && !state.is_known()) {
        std::copy_n(d_given, c.count, out);
        return { whole.rx, whole.rx, 0, 0, transmitting };
    }

    bool mended = false;
    if ((d_verdict.learn || d_verdict.jumped || whole.misfit) &&
        c.count >= SHORTEST_FRAME / 2 && !any_repeats(c.tx) && state.still.memory() == 0)
        mended = d_local_taps.mend(
            state, c.tx, learning.bandwidth(), d_supervisor.is_trusted(), d_frame);
    else
        d_local_taps.interrupt();
    if (d_smoothed)
        d_phase_noise.restore_level(out, c.count, learning.bandwidth() < NARROW);
    const envelope_fit envelope =
        d_verdict.learn && c.count >= SHORTEST_FRAME
            ? envelope_fit(d_frame.prediction, out, c.count, learning.bandwidth())
            : envelope_fit();
    if (!d_kept_tx.empty()) {
        restore_kept(c), whole = d_frame.whole();
        // While only a kept tx is on, nothing is removed, and that is no mismatch.
        transmitting = whole.prediction > 2 * whole.residual;
        for (size_t a = 0; a < c.tx.size(); a++)
            transmitting |=
                c.tx[a].is_active() && !std::count(d_kept_tx.begin(), d_kept_tx.end(), a);
    }
    const double least = std::max(d_supervisor.floor(), learning.error(state));
    relay.give_back(state, c.tx[0], learning.bandwidth(), least, d_frame);
    if (relay.spares())
        whole.prediction = energy(d_frame.prediction, c.count);
    frame_report report{ whole.rx_ac,  whole.residual,       whole.prediction, 0,
                         transmitting, learning.bandwidth(), envelope };
    if (d_smoothed && c.adaptation == mode::adaptive)
        state.steer(smoother().mean_phase(), c.count);
    // What passes, and what the output is measured against, is rx as it came.
    if (std::exchange(d_frame.rx, d_heard) != d_heard)
        report.rx = std::min<double>(report.rx, energy(d_heard, c.count));
    if (!d_fixed)
        report.passed = d_guard.protect(c.tx, d_frame, learning.bandwidth());
    if (report.passed || d_smoothed || mended || relay.spares())
        report.out = report.passed == c.count ? report.rx : energy(out, c.count);

    for (int i = 0; d_frame.rx != d_given && i < c.count; i++)
        if (!is_usable(d_given[i], LARGEST))
            out[i] = d_given[i];
    return report;
}

} // namespace gr::fdsic::kernel
