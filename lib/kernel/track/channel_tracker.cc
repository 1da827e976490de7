#include "kernel/track/channel_tracker.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

// An error this far below both the interference and the residual does not matter.
constexpr float BELOW_INTERFERENCE = 1e-7, BELOW_RESIDUAL = 0.01;
// The still channel converges first, or the moving echoes would take its errors over.
constexpr int START_FRAMES = 8, START_SAMPLES = 2000; // independent ones
// A tx that has hopped sounds each band too briefly to tell how its echoes move.
constexpr int FRAMES_AFTER_A_HOP = 128;
constexpr int SETTLED_FRAMES = 128;
constexpr float DEEP = 3e-6;  // a residual at which moving echoes of distortion show
constexpr float CLEAR = 5e-5; // the residual against the interference
// Some frames in each spell follow each other, as the search for a turning image needs.
constexpr int SPELL = 128, FULL_SPELL = 12;
} // namespace

channel_tracker::channel_tracker(int inputs, int frame)
    : d_inputs(inputs),
      d_frame(frame),
      d_still(inputs),
      d_moving(inputs),
      d_evidence(inputs),
      d_errors(inputs),
      d_frames_in_band(FRAMES_AFTER_A_HOP - START_FRAMES),
      d_motion(frame),
      d_response(inputs, spectrum(BINS)),
      d_slope(d_response),
      d_earlier_response(d_response),
      d_convolution(frame)
{
}

float channel_tracker::negligible() const
{
    return std::min(BELOW_INTERFERENCE, BELOW_RESIDUAL * d_usual_share);
}

bool channel_tracker::is_mature() const { return d_frames >= START_FRAMES; }

bool channel_tracker::is_moving() const
{
    return std::any_of(
        d_moving.begin(), d_moving.end(), [](auto& m) { return m.is_moving(); });
}

bool channel_tracker::is_plainly_moving() const
{
    return std::any_of(
        d_moving.begin(), d_moving.end(), [](auto& m) { return m.is_plainly_moving(); });
}

void channel_tracker::total_taps(int input, tap_array& taps) const
{
    each(TAPS,
         [&taps, &still = d_still.taps(input), &offset = d_moving[input].offset()](
             int i) { taps.set(i, still[i] + offset[i]); });
}

void channel_tracker::update_response()
{
    if (!std::exchange(d_response_is_stale, false))
        return;
    d_extrapolated = 0, d_curvature = 0;
    tap_array taps;
    float change = std::pow(d_motion.slide(), 2);
    for (int a = 0; a < d_inputs; a++) {
        total_taps(a, taps);
        d_transform.to_bins(taps, d_response[a]);
        d_curvature += d_moving[a].curvature();
        change += sums(TAPS, [&v = d_moving[a].velocity()](int i) {
            return std::array{ v[i].norm() };
        })[0];
    }
    d_slope_power = change / 12, d_has_slope = d_slope_power > negligible();
    for (int a = 0; a < d_inputs; a++) {
        if (d_has_slope) {
            d_moving[a].slope(taps);
            d_transform.to_bins(taps, d_slope[a]);
        }
        d_motion.delay(d_response[a], d_has_slope ? &d_slope[a] : nullptr);
    }
}

// By one frame, along its slope, which saves two transforms. False if that would show.
bool channel_tracker::extrapolate_response()
{
    const float k = ++d_extrapolated;
    return !d_response_is_stale && d_has_slope && k <= 4 &&
           d_curvature * k * k * (k * k / 4 + 1.0f / 12) <= 2 * negligible();
}

void channel_tracker::predict(transmitters& tx, bool novel, sample* out, int count)
{
    update_response();
    for (int a = 0; a < d_inputs; a++)
        d_convolution.add(novel ? tx[a]->new_part() : tx[a]->sent(),
                          d_response[a],
                          d_has_slope ? &d_slope[a] : nullptr);
    const bool gentle = d_slope_power * moving_convolution::RAMP_ERROR < negligible() / 4;
    sample *y = d_convolution.finish(count, d_extrapolated, gentle),
           *phasor = d_phasor.data();
    cx gain(d_motion.gain / double(BINS));
    if (d_motion.turn() != 0) {
        fill_phasor(phasor, count, 1, d_motion.turn());
        each(count, [=](int i) { put(y, i, at(y, i) * at(phasor, i)); });
    }
    const iq_image& image = tx[0]->image;
    const complex mirror = complex(rx_image) * std::polar(1.0, image.phase);
    if (image.turn == 0)
        return each(count, [=, leak = cx(mirror) * gain.conj()](int i) {
            put(out, i, at(y, i) * gain + at(y, i).conj() * leak);
        });
    fill_phasor(phasor, count, mirror, image.turn);
    each(count, [=](int i) {
        const cx value = at(y, i) * gain;
        put(out, i, value + value.conj() * at(phasor, i));
    });
}

void channel_tracker::predict_new_part(transmitters& tx, sample* out, int count)
{
    predict(tx, true, out, count);
}

void channel_tracker::image_regressor(transmitters& tx, sample* out, int count)
{
    const bool repeats = any_repeats(tx);
    if (repeats)
        predict(tx, true, out, count);
    const iq_image& image = tx[0]->image;
    fill_phasor(d_phasor.data(),
                count,
                std::polar(1.0, image.phase) / d_motion.gain,
                image.turn - d_motion.turn());
    each(count,
         [=, y = repeats ? out : d_prediction.data(), phasor = d_phasor.data()](int i) {
             put(out, i, at(y, i).conj() * at(phasor, i));
         });
}

frame_fit channel_tracker::cancel(transmitters& tx,
                                  const tx_spectrum& bands,
                                  const sample* rx,
                                  sample dc,
                                  sample* out,
                                  int count,
                                  bool adapt)
{
    predict(tx, false, d_prediction.data(), count);
    frame_fit fit;
    for (int first = 0; first < count; first += TILE) {
        tile_fit& tile = fit.tiles[first / TILE];
        tile.count = std::min(TILE, count - first);
        const auto [all, ac, predicted, left, re, im] =
            sums(tile.count, [=, y = &d_prediction[first], offset = cx(dc)](int i) {
                const cx r = at(rx, first + i), e = r - offset - at(y, i),
                         cross = e * at(y, i).conj();
                put(out, first + i, e);
                return std::array{ r.norm(),        (r - offset).norm(),
                                   at(y, i).norm(), e.norm(),
                                   cross.re,        cross.im };
            });
        tile.sums = { all, ac, predicted, left, { re, im } };
        tile.out = left;
    }
    // An error in a band that tx has only just come to says nothing of the other bands.
    const bool at_home = d_frames_in_band >= 2 * START_FRAMES && !bands.has_moved &&
                         !bands.has_new_band &&
                         !(bands.has_hopped && d_still.is_behind());
    if (adapt && has_same_senders(tx) && at_home)
        follow_jumps(tx, fit, bands, out, count);
    return fit;
}

// Nor does an error in the path of a transmitter that has only just come on say anything
// of the others' paths.
bool channel_tracker::has_same_senders(const transmitters& tx)
{
    unsigned senders = 0;
    for (int a = 0; a < d_inputs; a++)
        senders |= unsigned(tx[a]->is_active()) << a;
    const bool same = std::exchange(d_senders, senders) == senders;
    d_frames_of_senders = same ? std::min(d_frames_of_senders + 1, 2 * START_FRAMES) : 0;
    return d_inputs == 1 || d_frames_of_senders == 2 * START_FRAMES;
}

void channel_tracker::follow_jumps(
    transmitters& tx, frame_fit& fit, const tx_spectrum& bands, sample* out, int count)
{
    bool has_new_part = false;
    predicted_frame frame{ d_prediction.data(), out, count, power(), {} };
    if (any_repeats(tx))
        frame.new_part = [&] {
            if (!std::exchange(has_new_part, true))
                predict_new_part(tx, d_new_part.data(), count);
            return d_new_part.data();
        };
    d_motion.watch_tiles(frame, fit, bands);
    if (!is_mature())
        return;
    const complex factor = d_steps.follow(frame, fit, bands);
    d_motion.gain *= factor;
    if (factor != 1.0) // the amplifier may have changed too, and converges first
        d_frames_in_band = std::min(d_frames_in_band, FRAMES_AFTER_A_HOP - START_FRAMES);
}

void channel_tracker::learn(transmitters& tx,
                            const tx_spectrum& bands,
                            const sample* residual,
                            int count)
{
    if (d_frames == 0) {
        d_motion.gain =
            std::sqrt(energy(residual, count) / count / (bands.mean_power + 1e-30));
        if (d_motion.gain == 0.0)
            return;
    }
    d_frames = std::min(d_frames + 1, 1 << 20), d_learnt = true;
    if (d_motion.turn() == 0) {
        each(count, [=, e = d_residual.data(), inverse = cx(1.0 / d_motion.gain)](int i) {
            put(e, i, at(residual, i) * inverse);
        });
    } else {
        fill_phasor(d_phasor.data(), count, 1.0 / d_motion.gain, -d_motion.turn());
        each(count, [=, e = d_residual.data(), inverse = d_phasor.data()](int i) {
            put(e, i, at(residual, i) * at(inverse, i));
        });
    }
    const float residual_share =
        energy(d_residual.data(), count) / (count * bands.mean_power + 1e-30);
    d_usual_share += (std::min(residual_share, 1e-4f) - d_usual_share) / 8;
    d_evidence.measure(tx, bands, d_residual.data(), count, d_motion.delay_response());
    // Only the still channel follows the bands that distortion alone sounds.
    const bool urgent = d_motion.slide() != 0 || d_usual_share < DEEP;
    const bool solved = d_still.learn(bands, d_evidence, urgent);
    d_response_is_stale |= solved;

    if (bands.has_moved)
        halt(), d_frames_in_band = 0;
    d_frames_in_band = std::min(d_frames_in_band + 1, FRAMES_AFTER_A_HOP);
    d_independent += bands.bandwidth * count;
    if (d_frames_in_band == FRAMES_AFTER_A_HOP && d_independent > START_SAMPLES &&
        !bands.has_new_band) {
        const bool enough =
            d_errors.add(bands, d_evidence, count, float(count) / d_frame);
        if (solved)
            d_errors.allow_for(d_still.last_step());
        // With little else in rx, a few frames tell enough of slow echoes.
        const bool clear = d_frame == FRAME && d_measurements > 128 &&
                           !bands.is_narrow() && d_motion.slide() == 0 &&
                           std::abs(d_motion.turn()) * FRAME < 0.01 &&
                           residual_share < CLEAR;
        int patience = d_evidence.is_calm ? FRAMES_AFTER_A_HOP : 1;
        for (const moving_echoes& echoes : d_moving)
            patience = std::min(patience, echoes.patience(clear ? 1.8 : 0.75));
        const bool spare = clear && patience > 2 && d_frames % SPELL >= FULL_SPELL;
        if (enough && d_errors.frames() + 0.5f > (spare ? 2 : patience)) {
            d_resting = spare ? patience - 1 : 0;
            measure_echoes(bands, patience);
        }
    }
    if (d_since_compared >= SETTLED_FRAMES / 2)
        compare_with_earlier(bands);
    const bool calm = d_evidence.is_calm && d_held_still && !is_plainly_moving();
    d_calm_frames = calm ? std::min(d_calm_frames + 1, SETTLED_FRAMES) : 0;
    d_settled = d_calm_frames == SETTLED_FRAMES &&
                d_still.expected_error(bands) < 2 * negligible();
}

// One measurement stands for `pooled` of them.
void channel_tracker::measure_echoes(const tx_spectrum& bands, int pooled)
{
    const auto& measured = d_errors.take();
    d_response_is_stale |= is_moving();
    for (int a = 0; a < d_inputs; a++) {
        d_moving[a].set_span(d_still.first_tap(), d_still.end_tap());
        if (d_inputs == 1 || d_senders >> a & 1) // silence would pass for a perfect fit
            d_moving[a].measure(measured[a]);
    }
    d_measurements += pooled;
    const auto every = [=](int period) { return d_measurements % period < pooled; };
    // The moving echoes would otherwise take them, and hide that the span is too short.
    if (every(128) && !bands.is_narrow())
        d_still.cover_tails();
    if (every(16) && is_moving()) {
        const auto unsounded = d_errors.unsounded();
        for (moving_echoes& echoes : d_moving)
            echoes.fade_unsounded(unsounded, d_transform, d_bins);
    }
    // Often while there is much to hand over, as at the start.
    if (every(d_measurements < 128 || !d_evidence.is_calm ? 4
              : is_resting()                              ? 64
                                                          : 16) &&
        is_plainly_moving())
        hand_over_common_motion(bands);
}

// Drift that is too slow to show in any one tap's velocity still adds up.
void channel_tracker::compare_with_earlier(const tx_spectrum& bands)
{
    double change = 0;
    for (int a = 0; a < d_inputs; a++)
        change += sums(BINS,
                       [now = d_response[a].data(),
                        earlier = d_earlier_response[a].data(),
                        power = bands.product(a, a).data(),
                        gain = cx(d_motion.gain)](int i) {
                           const cx value = at(now, i) * gain,
                                    step = value - at(earlier, i);
                           put(earlier, i, value);
                           return std::array{ step.norm() * at(power, i).re };
                       })[0];
    d_held_still = change / BINS / bands.samples < 2 * negligible() * power();
    d_since_compared = 0;
}

void channel_tracker::hand_over_common_motion(const tx_spectrum& bands)
{
    std::vector<tap_array> taps(d_inputs);
    for (int a = 0; a < d_inputs; a++)
        total_taps(a, taps[a]);
    d_motion.take_over(taps, d_moving, bands, d_errors.sounded());
}

void channel_tracker::advance(double samples)
{
    if (const int earlier = d_motion.advance(samples))
        shift(earlier);
    d_response_is_stale |= d_motion.slide() != 0;
    // Echoes that have long held still are brought up to date only after a measurement.
    d_resting = std::max(d_resting - 1, 0);
    d_unadvanced += samples, d_since_compared += samples / d_frame;
    if (!std::exchange(d_learnt, false) && d_calm_frames == SETTLED_FRAMES)
        return;
    if (d_unadvanced != d_frame || !extrapolate_response())
        d_response_is_stale |= is_moving() || d_frames % 16 == 0;
    for (moving_echoes& echoes : d_moving)
        echoes.advance(d_unadvanced / d_frame);
    d_unadvanced = 0;
}

void channel_tracker::halt()
{
    for (moving_echoes& echoes : d_moving)
        echoes.halt();
    d_errors.clear();
    d_response_is_stale = true;
}

void channel_tracker::shift(int by, std::optional<int> input)
{
    for (int a = 0; a < d_inputs; a++)
        if (input.value_or(a) == a)
            d_still.shift(by, a), d_moving[a].shift(by);
    d_errors.clear();
    d_response_is_stale = true;
}

} // namespace gr::fdsic::kernel
