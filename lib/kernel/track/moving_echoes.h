// The part of one path's channel that moves. Every delay has its own process noise.
//
// Each tap is a still value plus an echo that turns at the tap's Doppler frequency. A
// bank of trackers with different memories follows it, and those that have lately
// predicted best are believed. Few taps move, and the others are left to the tracker that
// holds still.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

// Time is counted in frames.
class moving_echoes
{
public:
    static constexpr int REACH = 8; // taps
    using band_filter = std::array<sample, 2 * REACH + 1>;

    struct measurement {
        tap_array error; // of offset(), as it was in the middle of the frames measured
        float variance;  // of each tap's error
        float bandwidth; // taps closer than its inverse measure the same thing
        float trust;     // 1, or less for a noisier measurement than usual
        float frames;    // that were measured
        band_filter passband; // keeps what tx sounds of a run of taps
    };

    moving_echoes();

    void measure(const measurement& m);
    void advance(float frames);
    // Nothing moves any more, until measurements say so.
    void halt();
    void shift(int by);
    // This much of the velocity is from now on applied elsewhere.
    void remove_velocity(const tap_array& common);
    // `unsounded` is 1 in the bands that tx leaves empty. Call now and then.
    void fade_unsounded(const per_band<float>& unsounded,
                        tap_transform& transform,
                        spectrum& scratch);
    // Offsets of still taps fade outside these, so that chance leaves nothing behind.
    void set_span(int first, int end) { d_first = first, d_end = end; }

    // To add to the still channel, in the middle of the next frame.
    const tap_array& offset() const { return d_offset; }
    // Its change from there to the middle of the frame after.
    const tap_array& velocity() const { return d_velocity; }
    // The change across the next frame.
    void slope(tap_array& out) const;
    // The power of the change in velocity over a frame.
    float curvature() const;
    bool is_moving() const { return d_moving; }
    // A tap's velocity is known to be more than noise.
    bool is_moving(int tap) const;
    bool is_plainly_moving() const;
    // The frames that may go into one measurement: so many of the shortest memories in
    // use, and half a radian of Doppler.
    int patience(float memories) const;
    float doppler(int tap) const { return std::atan2(d_turn.im[tap], d_turn.re[tap]); }

private:
    static constexpr int TRACKERS = 9;
    using levels = std::array<float, TAPS>;

    void update_trackers(const measurement& m);
    void catch_up();
    void combine();
    void follow_doppler(float frames);
    void pool(float* values) const;

    std::array<tap_array, TRACKERS> d_values, d_velocities;
    std::array<levels, TRACKERS> d_scores{}; // in nats behind the best
    tap_array d_offset, d_velocity, d_expected_velocity;
    tap_array d_turn, d_turn_sum; // exp(j·Doppler), and the sum that it is estimated from
    tap_array d_owed_turn, d_owed_travel; // of a unit velocity, since catch_up()
    levels d_agility{};                   // one over the believed memory
    float d_fastest = 1, d_usual_turn = 0, d_interval = 1, d_unmeasured = 0,
          d_variance = 0;
    int d_pooling_passes = 2, d_first = 0, d_end = TAPS;
    bool d_moving = false, d_owes = false;
};

} // namespace gr::fdsic::kernel
