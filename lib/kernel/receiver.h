// One receiver's way through a frame: predict, judge, learn, and put out what is left.
#pragma once

#include "kernel/filter/calibrated_filter.h"
#include "kernel/guard/envelope_fit.h"
#include "kernel/guard/local_taps.h"
#include "kernel/guard/output_guard.h"
#include "kernel/guard/relay_guard.h"
#include "kernel/guard/supervisor.h"
#include "kernel/settings.h"
#include "kernel/track/carrier_leakage.h"
#include "kernel/track/dc_removal.h"
#include "kernel/track/dc_tracker.h"
#include "kernel/track/phase_noise.h"

namespace gr::fdsic::kernel {

// Energies over one frame.
struct frame_report {
    double rx = 0; // without DC
    double out = 0, predicted = 0;
    int passed = 0; // samples that came through because subtraction would be louder
    bool transmitting = false;
    double bandwidth = 1; // independent samples of tx, for each sample
    envelope_fit envelope{};
};

class receiver
{
public:
    receiver(const settings& given, double tracked_rate_hz);

    // A `quiet` filter is from an interval with no remote signal.
    void offer(std::unique_ptr<calibrated_filter> filter, bool quiet, mode m);
    // Time passed, up to the end of the next frame.
    void advance(double samples, bool lost);
    void shift(int input, int by);
    // Forgets the channel.
    void restart();
    void release() { d_supervisor.trust(false), d_quiet_dc.reset(); }

    bool has_teacher() const { return bool(d_teacher); }
    // A filter enters the state as a lesson on the last FRAME samples. Returns false if
    // there is none that adds to a state with this `error`, as a share.
    bool
    begin_teaching(const transmitters& tx, const sample* rx, int count, double error);
    // A `repeated` lesson is on the same tx as the last.
    void teach(const transmitters& tx, bool repeated);
    // Returns the share of the lesson's information that is real.
    double end_teaching();

    // `out` has room for FRAME samples, and is final after finish().
    void listen(const frame_context& c, const sample* rx, sample* out);
    // Learns from the same epoch again, if the last round changed much.
    void repeat(const transmitters& tx);
    frame_report finish(const frame_context& c);

    bool is_ready() const { return d_fixed || d_was_known; }
    const verdict& last_verdict() const { return d_verdict; }
    const lesson& last_lesson() const { return d_lesson; }
    const calibrated_filter* fixed_filter() const { return d_fixed.get(); }
    // A fixed filter's or the state's, `time` samples after the frame. `out` takes TAPS
    // for each tx.
    void taps(const transmitters& tx, double time, sample* out) const;
    const supervisor& decisions() const { return d_supervisor; }
    const phase_smoother& smoother() const { return d_phase_noise.shared(); }
    bool leaves_a_carrier() const { return !d_quiet_dc && d_dc.is_ambiguous(); }
    long installed() const { return d_installed; }

    channel state;
    learner learning;
    relay_guard relay;

private:
    sample dc() const;
    predicted_frame disagreement(const transmitters& tx);

    void predict(const frame_context& c);
    void remove_phase_noise(const frame_context& c, bool measure);
    void measure_removal(const frame_context& c);
    void restore_kept(const frame_context& c);

    const std::vector<int> d_kept_tx;

    supervisor d_supervisor;
    dc_tracker d_dc;
    carrier_leakage d_leakage;
    dc_removal d_removal;
    phase_noise d_phase_noise;
    local_taps d_local_taps;
    output_guard d_guard;
    std::unique_ptr<calibrated_filter> d_fixed, d_teacher;
    std::optional<sample> d_quiet_dc; // as an interval with no remote signal showed it
    bool d_had_chirps = false;
    long d_installed = 0;
    struct {
        double weight = 0; // of the filter
        double residual = 0, error = 0,
               interference = 0; // powers that the state will leave, and err by
        band_levels before;      // its information
    } d_joined;
    double d_last_power = 0; // of the residual, at the end of the last frame
    bool d_had_phase_noise = false, d_was_known = false, d_teacher_is_quiet = false;

    // Of this frame.
    const sample* d_given = nullptr;
    const sample* d_heard = nullptr; // the same, with numbers wherever it has none
    predicted_frame d_frame{};
    verdict d_verdict;
    lesson d_lesson{};
    bool d_smoothed = false;
    spectrum d_prediction = spectrum(FRAME), d_mended = spectrum(FRAME),
             d_restored = spectrum(FRAME), d_steady = spectrum(FRAME),
             d_scratch = spectrum(FRAME);
};

} // namespace gr::fdsic::kernel
