// Every path from the transmitters into one receiver: long, moving, and applied by FFT.
#pragma once

#include "kernel/track/common_motion.h"
#include "kernel/track/gain_steps.h"
#include "kernel/track/moving_convolution.h"
#include "kernel/track/still_channel.h"
#include "kernel/track/tap_errors.h"
#include <optional>

namespace gr::fdsic::kernel {

class channel_tracker
{
public:
    // `frame` is the usual number of samples in one.
    channel_tracker(int inputs, int frame);

    // out = rx − dc − prediction. With `adapt`, a jump in gain or frequency is followed.
    frame_fit cancel(transmitters& tx,
                     const tx_spectrum& bands,
                     const sample* rx,
                     sample dc,
                     sample* out,
                     int count,
                     bool adapt);
    // The part of that prediction that comes from the new part of tx.
    void predict_new_part(transmitters& tx, sample* out, int count);
    // From a residual of the last cancel().
    void
    learn(transmitters& tx, const tx_spectrum& bands, const sample* residual, int count);
    void advance(double samples);
    void halt();
    void doubt_distortion(float kept) { d_still.doubt_distortion(kept); }
    // One tx, or all, now comes `by` samples later, while the channel is as it was.
    void shift(int by, std::optional<int> input = {});

    // False until the first frame has been learnt from.
    bool has_started() const { return d_frames > 0; }
    // It has had the frames that it needs to converge.
    bool is_mature() const;
    // Some echo moves, beyond doubt.
    bool is_plainly_moving() const;
    bool is_sliding() const { return d_motion.slide() != 0; }
    // The next frame is not needed.
    bool is_resting() const { return d_resting > 0; }
    // More frames would change nothing that matters, unless the channel does.
    bool is_settled() const { return d_settled; }

    // These are in units in which the interference was about 1 at first.
    const evidence& last_evidence() const { return d_evidence; }
    const sample* last_residual() const { return d_residual.data(); }
    const spectrum& response(int input) const { return d_response[input]; }
    const still_channel& still() const { return d_still; }
    const moving_echoes& moving(int input) const { return d_moving[input]; }
    void total_taps(int input, tap_array& taps) const;
    // What a unit more of rx_image would add to that residual's new part.
    void image_regressor(transmitters& tx, sample* out, int count);
    double power() const { return std::norm(d_motion.gain); } // of that unit

    sample rx_image; // the gain of the receiver's own I/Q image

private:
    float negligible() const;
    bool is_moving() const;
    bool has_same_senders(const transmitters& tx);
    void update_response();
    bool extrapolate_response();
    void predict(transmitters& tx, bool novel, sample* out, int count);
    void follow_jumps(transmitters& tx,
                      frame_fit& fit,
                      const tx_spectrum& bands,
                      sample* out,
                      int count);
    void measure_echoes(const tx_spectrum& bands, int pooled);
    void compare_with_earlier(const tx_spectrum& bands);
    void hand_over_common_motion(const tx_spectrum& bands);

    int d_inputs, d_frame;
    still_channel d_still;
    std::vector<moving_echoes> d_moving;
    evidence d_evidence;
    tap_errors d_errors;
    int d_frames = 0, d_frames_in_band = 0, d_calm_frames = 0;
    unsigned d_senders = 0; // a bit for each transmitter that is on
    int d_frames_of_senders = 0;
    double d_independent = 0, d_unadvanced = 0; // samples
    double d_since_compared = 0;                // frames
    bool d_learnt = false, d_held_still = false, d_settled = false;

    common_motion d_motion;
    long d_measurements = 0;
    gain_steps d_steps;

    std::vector<spectrum> d_response, d_slope, d_earlier_response;
    bool d_response_is_stale = true, d_has_slope = false;
    int d_extrapolated = 0, d_resting = 0; // frames
    float d_slope_power = 0, d_curvature = 0;
    float d_usual_share = 1e-4; // the residual against the interference
    tap_transform d_transform;
    moving_convolution d_convolution;
    spectrum d_bins = spectrum(BINS);
    spectrum d_phasor = spectrum(FRAME), d_new_part = spectrum(FRAME),
             d_prediction = spectrum(FRAME), d_residual = spectrum(FRAME);
};

} // namespace gr::fdsic::kernel
