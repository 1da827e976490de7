// Gives a burst that has been found its fraction of a sample and its phase, so that it
// reaches rx through the same filter as the bursts before it.
#pragma once

#include "kernel/sync/burst_steps.h"
#include "kernel/sync/reference_path.h"
#include "kernel/sync/tick_grid.h"

namespace gr::fdsic::kernel {

// The start of a burst, or a stretch from within it.
struct burst_piece {
    // The rx samples on each side that it is timed by too. A narrow burst shows its time
    // best at its edges.
    static constexpr int AROUND = 48, MARGIN = AROUND + FIT_MARGIN;
    // The samples of tx around it, for its echoes and for shifting it.
    static constexpr int BEFORE = ECHO_TAIL + MARGIN, AFTER = ECHO_LEAD + MARGIN;

    int64_t burst, first; // indices
    int length;
    signal tx;
    signal heard;    // what rx should show, with MARGIN on each side
    double turn = 0; // radians a sample that this turns by, about its middle

    const sample* expected() const { return &heard[MARGIN]; }
};

// rx around a piece that has been found in it.
struct heard_piece {
    int64_t time; // of the piece's first sample
    int first;    // of `rx`, counted from there
    signal rx;
    signal earlier; // the tx before it, as predict() takes it, if its echoes reach rx
};

class burst_timer
{
public:
    bool has_reference() const { return d_path || d_offered; }
    // Of the last burst, against what was expected of it.
    double gain() const { return d_gain; }
    int echo_reach() const { return d_path ? d_path->reach() : 0; }
    void predict(burst_piece& p);
    // Whether rx turns against what is predicted by under a radian in so many samples.
    bool knows_offset(int samples) const { return d_offset.doubt() * samples < 1; }
    void assume_offset(double turn) { d_offset.assume(turn); }

    struct correction {
        double delay;
        rotation turn;
    };
    // `planned` is how much later than it was heard the piece would be without a
    // correction; a mere guess if it was `sought`.
    correction time(const burst_piece& p, heard_piece heard, double planned, bool sought);

    auto resampler(double fraction) const { return d_path->resampler(fraction); }

    // Takes the reference from tx and rx that are known to be aligned.
    void replace_reference(aligned_example example);
    // The next burst is the reference.
    void forget_reference();
    // The samples by which the path has moved away from the delay.
    double drift() const { return d_timing.drift; }
    // The delay has followed the path by this many samples.
    void slide(int step) { d_timing.drift -= step; }
    // A receiver that restarts turns all of rx, DC too, so that turn is the filter's.
    void leave_next_turn() { d_leaves_turn = has_reference(); }

private:
    // A narrow burst says little of other frequencies, so each channel that tx hops to
    // counts the samples of its own bursts.
    struct channel {
        int64_t seen = 0, next_example = 0;
    };

    channel& channel_of(const burst_piece& p);
    void isolate(const burst_piece& p, heard_piece& heard);
    double take_steps(const burst_timing& fit, double planned, bool in_new_channel);
    void learn(const burst_piece& p, channel& here, heard_piece heard, double delay);
    void measure_image(const burst_piece& p,
                       const heard_piece& heard,
                       const burst_timing& fit);

    std::optional<reference_path> d_path;
    std::optional<aligned_example> d_offered; // learnt from once a burst needs it
    std::array<channel, 32> d_channels;
    double d_gain = 1, d_path_variance = 0, d_applied_phase = 0;
    // Steps smaller than these leave the interference 32 and 26 dB down.
    step_filter d_timing{ 0.025 }, d_phase{ 0.05 };
    rate_follower d_offset, d_slide;
    double d_centre = 0; // of the last burst, in radians a sample
    image_follower d_image;
    signal d_last_start; // of the burst before
    tick_grid d_ticks;
    rotation d_turn;
    bool d_leaves_turn = false;
};

} // namespace gr::fdsic::kernel
