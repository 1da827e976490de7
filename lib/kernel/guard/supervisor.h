// Decides, for one receiver, what is subtracted and what is learnt.
//
// There are two predictions. The model's filter is ready after a few samples and knows an
// amplifier in fine detail, but not long or moving echoes; the tracker knows those. The
// truer one is heard. A new filter must likewise beat the old, so a bad one costs
// nothing. A filter from a quiet interval is trusted: it is heard wherever the tracker
// has not been proved right.
#pragma once

#include "kernel/filter/calibrated_filter.h"
#include "kernel/guard/clipping_watch.h"
#include "kernel/guard/contest.h"
#include "kernel/guard/departure_check.h"
#include "kernel/guard/loop_watch.h"
#include "kernel/guard/output_guard.h"
#include "kernel/track/channel_tracker.h"
#include "kernel/track/dc_tracker.h"
#include "kernel/track/phase_smoother.h"
#include <optional>
#include <utility>

namespace gr::fdsic::kernel {

enum class mode {
    fixed,    // rx has no influence on what is subtracted
    held,     // no adaptation, but rx passes when subtraction would be louder
    adaptive, // everything
};

struct frame_context {
    transmitters& tx;
    const tx_spectrum& bands;
    int count;
    mode adaptation;
    bool active;   // some transmitter is on
    bool repeats;  // some transmitter repeats itself in part
    bool learning; // `bands` is of this frame, and the trackers may learn from it
    bool amplifier_surprised;
};

// Energies over one frame.
struct frame_report {
    double rx = 0; // without DC
    double out = 0, predicted = 0;
    int passed = 0; // samples that came through because subtraction would be louder
    bool transmitting = false;
    bool self_fitted = false; // each tile had a say in its own gain
    double bandwidth = 1;     // independent samples of tx, for each sample
};

class supervisor
{
public:
    supervisor(int inputs, int frame);

    // `trusted` filters, and the first, take over at once.
    void offer(std::unique_ptr<calibrated_filter> filter, bool trusted);
    // `out` has room for FRAME samples. With nothing to subtract, rx passes.
    frame_report process(const frame_context& shared, const sample* rx, sample* out);
    // Time passed: call after each frame, and for samples that were lost.
    void advance(double samples, bool lost);
    void restart_tracker();
    void freeze();

    // Whether the next frame should be learnt from. A channel that holds still needs few.
    bool wants_to_learn(const tx_spectrum& bands) const;
    // Nothing has been learnt since the start, or since a step in gain.
    bool is_new() const { return d_stepped || !d_tracker->has_started(); }
    // The residual has just risen, or was more than noise to the tracker.
    bool is_disturbed() const;
    // The tracker, if it learnt from the last frame.
    channel_tracker* learner() { return d_learnt ? d_tracker.get() : nullptr; }
    // True once for each change of the radio that a new calibration may follow.
    bool take_change() { return std::exchange(d_changed, false); }

    bool is_ready() const
    {
        return d_filter || (d_inputs > 1 && d_tracker->has_started());
    }
    bool hears_tracker() const { return d_hears_tracker; }
    // There is no filter, or the tracker has had time to converge, and has not.
    bool relies_on_filter() const;
    bool has_long_heard_tracker() const;
    const calibrated_filter* filter() const { return d_filter.get(); }
    channel_tracker& tracker() const { return *d_tracker; }
    const phase_smoother& smoother() const { return d_smoother; }
    bool leaves_a_carrier() const;
    bool holds_for_a_loop() const { return d_loop.holds(); }
    long installed() const { return d_installed; }

private:
    static constexpr double RAISED = 2; // times the usual residual power
    // In frames: for a prediction that is not heard or has settled, and for a long time.
    static constexpr int PROBE_EVERY = 32, LONG_AGO = 512;

    // One prediction's result on this frame.
    struct attempt {
        sample* residual = nullptr; // null if it was not run
        frame_fit fit;
        sample dc;
    };

    // What is heard, into d_scratch, with nothing learnt.
    attempt rehearse(const frame_context& c, const sample* rx);
    frame_context watch_loop(const frame_context& c, const sample* rx);
    const sample* mend(const frame_context& c, const sample* rx);
    attempt run_filter(const frame_context& c,
                       calibrated_filter& filter,
                       const sample* rx,
                       sample* out);
    attempt run_tracker(const frame_context& c, const sample* rx, sample* out);
    bool is_beyond_quiet(const frame_context& c, const attempt& a) const;
    void allow_for_hops(const frame_context& c);
    void try_candidate(const frame_context& c, const sample* rx, attempt& filtered);
    // Returns whether the tracker is heard in this frame.
    bool choose(const frame_context& c, const attempt& filtered, const attempt& tracked);
    void
    add_new_part(const frame_context& c, const calibrated_filter& filter, float weight);
    void adopt(std::unique_ptr<calibrated_filter> filter, bool trusted);
    void
    measure_phase_noise(const frame_context& c, const sample* rx, const attempt& heard);
    void learn(const frame_context& c,
               const sample* rx,
               const attempt& tracked,
               bool smoothed,
               bool heard);
    void watch(const frame_context& c, const attempt& heard);

    const int d_inputs, d_frame;
    std::unique_ptr<calibrated_filter> d_filter, d_candidate;
    std::unique_ptr<channel_tracker> d_tracker;
    dc_tracker d_filter_dc, d_tracker_dc;
    std::optional<sample> d_quiet_dc; // as an interval with no remote signal measured it
    phase_smoother d_smoother;
    output_guard d_guard;
    contest d_trial, d_choice;
    departure_check d_departure;
    loop_watch d_loop;
    clipping_watch d_clipping;
    long d_installed = 0;
    bool d_hears_tracker = false, d_filter_is_trusted = false, d_learnt = false;

    // Counts of frames.
    long d_learnt_frames = 0;
    int d_on_trial = 0, d_filter_rest = 0, d_unlearnt = 0, d_lost = 0, d_since_rise = 0;
    int d_filter_unheard = 0, d_tracker_unheard = 0, d_struggling = 0, d_since_hop = 0;
    double d_filter_lag = 0; // samples that the filter's gain has yet to be moved on by
    double d_usual = 0;      // residual power while transmitting
    double d_quietest = 0;   // that power, at its lowest under this filter
    bool d_tracker_is_plain =
        false; // each frame shows it better, even under a remote signal
    bool d_changed = false, d_stepped = false;

    workspace d_workspace;
    spectrum d_mended = spectrum(FRAME), d_unheard = spectrum(FRAME);
    spectrum d_on_trial_out = spectrum(FRAME), d_scratch = spectrum(FRAME);
};

} // namespace gr::fdsic::kernel
