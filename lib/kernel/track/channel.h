// One receiver's state, and the only prediction.
//
//   h_a = still_a + Σ_k gain_k(t)·shape_k
//   y = rotor(t) · Σ_a e^{level_a(t)} · h_a ∗ s_a(t − delay_a(t))
//
// and its I/Q image. Level, delay and echoes have a place in the Kalman filter only while
// they are seen to move, so a channel that holds still takes in no noise by them.
#pragma once

#include "kernel/priors.h"
#include "kernel/track/echo_shape.h"
#include "kernel/track/still_taps.h"

namespace gr::fdsic::kernel {

// What one gain of the Kalman filter multiplies.
struct motion {
    gains::kind type;
    int input;
    std::optional<echo_shape> shape;
    double patience;      // samples over which its significance is averaged
    double significance;  // of its velocity, in variances
    double shape_age = 0; // samples since that was solved
};

// Null for a transmitter that is to be left out.
using sent_spectra = std::array<const branch_spectra*, MAX_CHANNELS>;

// Times are in samples after the end of the frame, so those within it are negative.
class channel
{
public:
    // `memory` is that of still_taps.
    channel(int inputs, double rate_hz, double memory = 0);

    int inputs() const { return d_paths.size(); }
    bool is_known() const { return still.count() > 0; }

    // The last `count` samples, rounded up to whole packs. A slope that adds less than
    // `least_share` is left out.
    void
    predict(const sent_spectra& sent, int count, double least_share, sample* out) const;
    // The same, of only the first transmitter's paths that come before this lag.
    void
    predict_before(int lag, const branch_spectra& sent, int count, sample* out) const;
    // out = in / rotor(t), for the last `count` samples.
    void derotate(const sample* in, int count, sample* out) const;
    // Multiplies by one path's level and delay, and whitens.
    void
    carry(int input, double time, const per_band<float>& whitening, spectrum& bins) const;
    // Of the main branch, without those two.
    void response(int input, double time, spectrum& out) const;
    // The taps of the whole path in tx's band, from lag −EARLY_TAPS, times `gain`.
    void taps(int input, double time, complex gain, sample* out) const;
    // Where tx is to be looked for, for an echo that has this lag in the taps.
    int apparent_lag(int input, int lag) const;
    // The factor on conj(y) for a unit of the receiver's image, once both are derotated.
    iq_image derotated_image() const;
    motion_views moving() const;
    // By how much faster than the rotor one path turns, where that is certain.
    double own_turn(int input) const;
    bool has_movers() const;
    // Of the floor: an error that needs no more learning.
    double tolerated() const { return has_movers() ? TOLERATED_MOTION : TOLERATED; }
    bool has_staying_tx() const;
    // False once a level or a delay has gone where no link takes it.
    bool is_sound() const;

    // Forgets everything.
    void clear() { *this = channel(inputs(), d_rate_hz, still.memory()); }
    void advance(double samples);
    // A frame has been learnt from. An echo that drifts by less than `least_share` of the
    // interference is not worth following.
    void settle(double least_share);
    void halt();
    // Nothing moves any more.
    void stop();
    // tx has left the band in which the motion was seen.
    void forget_motion(int input);
    // tx has been moved in frequency, so its level no longer turns as it did.
    void retune(int input);
    // tx comes `by` samples later from now on. False if the taps cannot reach that far.
    bool shift(int input, int by);
    // The gain has jumped by this factor at `time`, and its rate of turn by this much.
    void jump(complex factor, double turn, double time, double variance);
    // The frame of `count` samples has been this far ahead of the rotor, on average.
    void steer(double phase, int count);
    // Lets what was found in these samples move. False if that cannot be followed.
    bool follow(const finding& found, double samples);
    void refine_shape(int k);

    still_taps still;
    kernel::gains gains;
    std::vector<motion> motions; // one for each gain
    complex rotor = 0; // rx's scale and phase; 0 until there has been something to learn
    double turn = 0;   // radians a sample
    bool is_steered = false; // by the phase smoother, so the turn needs no level
    iq_image image;          // the receiver's, on the first path
    std::array<complex, MAX_CHANNELS> image_excess{}; // of its gain, on each other one

private:
    struct path {
        complex level, delay;
    };
    struct course {
        complex value, velocity;
    };

    std::optional<int> find(int input, gains::kind type) const;
    int add(int input, gains::kind type, double samples);
    void remove(int k);
    double tilt_reach(int input) const;
    course common(int input, gains::kind type, double time) const;
    bool add_path(
        const branch_spectra&, int input, int count, double least, bool sloped) const;

    void to_samples(int count, bool sloped, sample* out) const;

    double d_rate_hz;
    std::vector<path> d_paths;
    double d_unseen = 0;                   // samples
    double d_mean_turn = 0, d_steered = 0; // over so many samples
};

} // namespace gr::fdsic::kernel
