#include "kernel/track/moving_echoes.h"

#include <numeric>
#include <utility>

namespace gr::fdsic::kernel {

namespace {
// Where each tracker places both its poles. The first holds still.
constexpr float POLES[] = { 1, 0.998, 0.995, 0.988, 0.972, 0.94, 0.87, 0.74, 0.5 };
constexpr float MOST_POOLED = 4;    // frames in one measurement
constexpr float FASTEST_TURN = 0.8; // radians in one measurement
constexpr float SCORE_MEMORY = 128; // measurements
// Nats by which each must prove itself: few taps move, and fewer move fast.
constexpr float HANDICAPS[] = { 0, 7, 7, 8, 9, 11, 13, 15, 17 };
constexpr float SHARED = 4;    // trackers within this many nats share the belief
constexpr float HOPELESS = 28; // nats behind, at which a tracker restarts
// A tap this slow changes by 70 dB less than the interference in 32 frames.
constexpr float SLOWEST = 1e-10; // the square of its velocity
constexpr float VELOCITY_MEMORY = 4096, OFFSET_MEMORY = 1024; // frames
// The shares that each call of fade_unsounded() removes.
constexpr float VELOCITY_FADE = 0.05, OFFSET_FADE = 0.25;
// A narrow tx sounds so little of even its own bands that velocities fade everywhere.
constexpr float NARROW_FADE = 0.2; // in a tracker's memory
constexpr float LONGEST_GAP = 256; // frames over which a velocity is still believed

void move(tap_array& value,
          tap_array& velocity,
          const tap_array& travel,
          const tap_array& turn,
          float kept)
{
    each(TAPS, [=, &value, &velocity, &turn, &travel](int i) {
        value.set(i, value[i] + velocity[i] * travel[i]);
        velocity.set(i, velocity[i] * turn[i] * kept);
    });
}
} // namespace

moving_echoes::moving_echoes() { halt(); }

void moving_echoes::halt()
{
    d_values.fill(d_offset);
    d_velocities = {}, d_scores = {}, d_agility = {};
    d_velocity = d_turn = d_turn_sum = {};
    std::fill_n(d_turn.re, TAPS, 1);
    d_owed_turn = d_turn, d_owed_travel = {};
    d_moving = false;
}

void moving_echoes::shift(int by)
{
    catch_up();
    for (auto* bank : { &d_values, &d_velocities })
        for (tap_array& taps : *bank)
            kernel::shift(taps, by);
    for (tap_array* taps : { &d_offset, &d_velocity, &d_turn_sum })
        kernel::shift(*taps, by);
    const int first = (by % TAPS + TAPS) % TAPS;
    for (levels& scores : d_scores)
        std::rotate(scores.begin(), scores.begin() + first, scores.end());
    for (float* values : { d_turn.re, d_turn.im, d_agility.data() })
        std::rotate(values, values + first, values + TAPS);
}

// A triangular mean over the neighbouring taps.
void moving_echoes::pool(float* values) const
{
    alignas(64) float padded[3 * TAPS];
    float* copy = padded + TAPS;
    for (int pass = 0; pass < d_pooling_passes; pass++) {
        const int reach = 1 << pass;
        std::copy_n(values, TAPS, copy);
        std::fill_n(copy - reach, reach, 0), std::fill_n(copy + TAPS, reach, 0);
        each(TAPS, [=](int i) {
            values[i] = 0.5f * copy[i] + 0.25f * (copy[i - reach] + copy[i + reach]);
        });
    }
}

void moving_echoes::measure(const measurement& m)
{
    // Gains that differ between taps that measure the same thing would put errors into
    // the bands that tx leaves empty.
    d_pooling_passes = std::clamp<int>(std::lround(std::log2(2 / m.bandwidth)), 2, 9);
    catch_up();
    d_expected_velocity = d_velocity, d_variance = m.variance * m.frames;
    // A gap's worth of gain is spread over the next few measurements.
    d_interval += (std::clamp(d_unmeasured, 1.0f, LONGEST_GAP) - d_interval) / 4;
    update_trackers(m);
    combine();
    if (d_moving)
        follow_doppler(std::max(m.frames, std::min(d_interval, MOST_POOLED)));
    d_unmeasured = 0;
    d_fastest = *std::max_element(d_agility.begin(), d_agility.end());
    const auto [speed] =
        sums(TAPS, [this](int i) { return std::array{ d_velocity[i].norm() }; });
    d_usual_turn = std::sqrt(curvature() / (speed + 1e-30f));
}

int moving_echoes::patience(float memories) const
{
    const float frames =
        std::min(memories / (d_fastest + 1e-3f), 0.5f / (d_usual_turn + 1e-3f));
    return std::lround(std::clamp(frames, 1.0f, MOST_POOLED));
}

void moving_echoes::update_trackers(const measurement& m)
{
    const float independent = std::max((1 << d_pooling_passes) * m.bandwidth, 1.0f);
    const float nats = independent / m.variance, age = (m.frames - 1) / 2;
    const float elapsed = d_interval;
    const float fade = m.bandwidth < NARROW ? NARROW_FADE : 0;
    split_array<TAPS, 16> apart; // each tracker's prediction from the one believed
    for (int k = 0; k < TRACKERS; k++) {
        const float pole = std::pow(POLES[k], elapsed);
        const float value_gain = m.trust * (1 - pole * pole),
                    velocity_gain = m.trust * (1 - pole) / elapsed;
        each(TAPS,
             [=, &m, &value = d_values[k], &velocity = d_velocities[k], &apart](int i) {
                 apart.set(
                     i, (d_offset[i] - value[i]) + (velocity[i] - d_velocity[i]) * age);
                 const cx innovation = m.error[i] + apart[i];
                 value.set(i, value[i] + innovation * value_gain);
                 const cx gain = (d_turn[i] - cx{ pole, 0 }) * velocity_gain;
                 velocity.set(i,
                              velocity[i] * (1 - fade * (1 - pole)) + innovation * gain);
             });
        // How it differs in the bands that tx leaves empty says nothing for it or
        // against.
        alignas(64) levels loss;
        each(TAPS, [=, &m, passband = m.passband, &apart, &loss](int i) {
            cx innovation = m.error[i];
#pragma GCC unroll 32
            for (int lag = -REACH; lag <= REACH; lag++)
                innovation =
                    innovation + apart[i - lag] * at(passband.data(), REACH + lag);
            loss[i] = (innovation.norm() - m.error[i].norm()) * nats;
        });
        pool(loss.data());
        each(TAPS, [&score = d_scores[k], &loss](int i) {
            score[i] = score[i] * (1 - 1 / SCORE_MEMORY) + loss[i];
        });
    }
}

void moving_echoes::combine()
{
    const auto [moving] = sums(TAPS, [this](int i) {
        float lowest = d_scores[0][i], best = lowest;
#pragma GCC unroll 9
        for (int k = 1; k < TRACKERS; k++) {
            lowest = std::min(lowest, d_scores[k][i]);
            best = std::min(best, d_scores[k][i] + HANDICAPS[k]);
        }
        cx value{ 0, 0 }, velocity{ 0, 0 };
        float total = 0, agility = 0;
#pragma GCC unroll 9
        for (int k = 0; k < TRACKERS; k++) {
            const float behind = d_scores[k][i] + HANDICAPS[k] - best;
            const float root = std::max(1 - behind * (1 / SHARED), 0.0f),
                        belief = root * root;
            // Against the still tracker, so that rounding cannot move a tap that is
            // still.
            value = value + (d_values[k][i] - d_values[0][i]) * belief;
            velocity = velocity + d_velocities[k][i] * belief;
            total += belief, agility += (1 - POLES[k]) * belief;
        }
        value = d_values[0][i] + value * (1 / total), velocity = velocity * (1 / total);
        d_offset.set(i, value), d_velocity.set(i, velocity);
        d_agility[i] = agility / total;
#pragma GCC unroll 9
        for (int k = 0; k < TRACKERS; k++) {
            const float score = d_scores[k][i] - lowest, lost = score > HOPELESS ? 1 : 0;
            d_scores[k][i] =
                score + (HOPELESS / 2 + (k ? 0 : HANDICAPS[1] / 2) - score) * lost;
            d_values[k].set(i, d_values[k][i] * (1 - lost) + value * lost);
            if (k)
                d_velocities[k].set(i, d_velocities[k][i] * (1 - lost) + velocity * lost);
        }
        return std::array{ agility };
    });
    d_moving = moving > 0;
}

// The believed velocity turns at the Doppler frequency, whatever the trackers assume.
void moving_echoes::follow_doppler(float frames)
{
    alignas(64) levels rate = d_agility;
    pool(rate.data());
    const float elapsed = d_interval;
    tap_array pooled;
    each(TAPS, [=, &rate, &pooled](int i) {
        const cx turn = d_velocity[i] * d_expected_velocity[i].conj();
        // A velocity that reverses has passed through zero; it has not turned.
        const cx each_frame = cx{ std::abs(turn.re), turn.im / elapsed } * d_turn[i];
        const float gain = std::min(0.3f * rate[i] * elapsed, 0.3f);
        d_turn_sum.set(i, d_turn_sum[i] + (each_frame * 1e10f - d_turn_sum[i]) * gain);
        pooled.set(i, d_turn_sum[i]);
    });
    pool(pooled.re), pool(pooled.im);
    // Noise alone has no Doppler, and too fast a one would make the trackers unstable.
    const float steepest = std::tan(FASTEST_TURN / std::max(frames, 1.0f));
    each(TAPS, [=, &rate, &pooled](int i) {
        const float noise = 3e9f * d_variance * rate[i] * rate[i] * rate[i];
        const float re = std::max(pooled.re[i], 0.0f) + noise + 1e-15f;
        const cx sum{ re,
                      std::min(std::max(pooled.im[i], -steepest * re), steepest * re) };
        d_turn.set(i, sum * (1 / std::sqrt(sum.norm() + 1e-36f)));
    });
}

void moving_echoes::advance(float frames)
{
    d_unmeasured += frames;
    if (d_unmeasured > LONGEST_GAP) {
        if (d_unmeasured - frames <= LONGEST_GAP)
            halt();
        return;
    }
    // Over n frames a velocity turns by uⁿ, and moves the value by (uⁿ − 1) / (u − 1).
    tap_array part_turn, travel;
    std::fill_n(travel.re, TAPS, frames);
    for (int i = 0; frames != 1 && i < TAPS; i++) {
        const float angle = d_turn.im[i] == 0 ? 0 : doppler(i);
        part_turn.set(i, angle == 0 ? 1 : std::polar(1.0f, angle * frames));
        if (std::abs(angle) > 1e-6f)
            travel.set(i,
                       std::polar(1.0f, angle * (frames - 1) / 2) *
                           (std::sin(angle * frames / 2) / std::sin(angle / 2)));
    }
    const tap_array& turn = frames == 1 ? d_turn : part_turn;
    const float kept = 1 - frames / VELOCITY_MEMORY;
    move(d_offset, d_velocity, travel, turn, kept);
    move(d_owed_travel, d_owed_turn, travel, turn, kept);
    d_owes = true;
    each(TAPS, [=, first = d_first, end = d_end, &value = d_values[0]](int i) {
        value.set(i, value[i] * (i < first || i >= end ? 1 - frames / OFFSET_MEMORY : 1));
    });
}

// The trackers that are not believed matter only when they are measured or changed.
void moving_echoes::catch_up()
{
    if (!std::exchange(d_owes, false))
        return;
    for (int k = 1; k < TRACKERS; k++)
        move(d_values[k], d_velocities[k], d_owed_travel, d_owed_turn, 1);
    d_owed_travel = d_owed_turn = {};
    std::fill_n(d_owed_turn.re, TAPS, 1);
}

void moving_echoes::slope(tap_array& out) const
{
    each(TAPS, [this, &out](int i) {
        out.set(i, d_velocity[i] * (cx{ 1, 0 } + d_turn[i].conj()) * 0.5f);
    });
}

float moving_echoes::curvature() const
{
    return sums(TAPS, [this](int i) {
        return std::array{ d_velocity[i].norm() * (d_turn[i] - cx{ 1, 0 }).norm() };
    })[0];
}

// Nothing corrects a velocity in a band that tx does not sound, so there it must fade. So
// must an offset that the still channel cannot reach.
void moving_echoes::fade_unsounded(const per_band<float>& unsounded,
                                   tap_transform& transform,
                                   spectrum& scratch)
{
    catch_up();
    const auto keep_unsounded = [&](tap_array& taps, float share) {
        transform.to_bins(taps, scratch);
        for (int band = 0; band < BANDS; band++) {
            const float from = share * unsounded[band],
                        to = share * unsounded[(band + 1) % BANDS];
            const float before = share * unsounded[(band + BANDS - 1) % BANDS];
            each(BAND_BINS, [=, bins = &scratch[band * BAND_BINS]](int k) {
                const float place = (k + 0.5f) / BAND_BINS - 0.5f;
                put(bins,
                    k,
                    at(bins, k) *
                        (from + std::abs(place) * ((place < 0 ? before : to) - from)));
            });
        }
        transform.to_taps(scratch, taps);
    };
    tap_array faded = d_velocity;
    keep_unsounded(faded, 1);
    // An echo moves in all bands alike. Far more than that is left from a fault.
    const float sounded =
        1 - std::accumulate(unsounded.begin(), unsounded.end(), 0.0f) / BANDS;
    const auto [unseen, all] = sums(TAPS, [this, &faded](int i) {
        return std::array{ faded[i].norm(), d_velocity[i].norm() };
    });
    const float share = unseen > (1 - 0.9f * sounded) * all ? 0.8f : VELOCITY_FADE;
    each(TAPS, [=, &faded](int i) { faded.set(i, faded[i] * share); });
    remove_velocity(faded);
    faded = d_offset;
    for (int i = d_first; i < d_end; i++)
        faded.set(i, { 0, 0 });
    keep_unsounded(faded, OFFSET_FADE);
    const auto remove = [&](tap_array& value) {
        each(TAPS, [&faded, &value](int i) { value.set(i, value[i] - faded[i]); });
    };
    std::for_each(d_values.begin(), d_values.end(), remove);
    remove(d_offset);
}

void moving_echoes::remove_velocity(const tap_array& common)
{
    catch_up();
    // A tap that was taken to be still has had the common motion all along, unseen.
    const auto remove = [&](tap_array& velocity) {
        each(TAPS, [this, &common, &velocity](int i) {
            velocity.set(i, velocity[i] - common[i] * (d_agility[i] > 0 ? 1.0f : 0.0f));
        });
    };
    std::for_each(d_velocities.begin() + 1, d_velocities.end(), remove);
    remove(d_velocity);
}

bool moving_echoes::is_moving(int tap) const
{
    // The variance of a tracker's velocity goes with the cube of its agility.
    const float agility = d_agility[tap], least = std::max(agility, 1 - POLES[1]);
    return agility > 0 && d_velocity[tap].norm() >
                              std::max(25 * d_variance * least * least * least, SLOWEST);
}

bool moving_echoes::is_plainly_moving() const
{
    return d_moving && sums(TAPS, [this](int i) {
                           return std::array{ is_moving(i) ? 1.0f : 0.0f };
                       })[0] > 0;
}

} // namespace gr::fdsic::kernel
