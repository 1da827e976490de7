// Gives a burst that has been found its fraction of a sample and its phase, so that it
// reaches rx through the same filter as the bursts before it.
#pragma once

#include "kernel/sync/band_edge.h"
#include "kernel/sync/burst_fit.h"
#include "kernel/sync/reference_path.h"
#include "kernel/sync/tick_grid.h"
#include "kernel/sync/tx_timeline.h"
#include <utility>

namespace gr::fdsic::kernel {

// The start of a burst, or a stretch from within it.
struct burst_piece {
    // The samples of tx around it, for its echoes and for shifting it.
    static constexpr int BEFORE = ECHO_TAIL + FIT_MARGIN, AFTER = ECHO_LEAD + FIT_MARGIN;

    int64_t burst, first; // indices
    int length;
    signal tx;
    signal heard; // what rx should show, with FIT_MARGIN on each side

    size_t band = 0; // of the burst_timer's

    const sample* expected() const { return &heard[FIT_MARGIN]; }
};

// Tells a burst's own step, in timing or in phase, from noise and from the channel's
// drift. Drift is left to the filter's tracker, which a small step would only disturb.
class step_filter
{
public:
    explicit step_filter(double smallest) : d_smallest(smallest) {}

    double drift = 0;
    // Returns how much of `measured`, which excludes the drift, to apply.
    // A step leaves an error of `weight` times its size.
    double filter(double measured, double deviation, double weight = 1);
    bool stepping() const { return d_stepping > 0; }

private:
    double d_smallest;
    int d_stepping = 0; // for this many bursts more, each is expected to have its own
};

// A frequency offset, from how rx turns within each burst. The turn that it makes between
// bursts is drift, however large.
class offset_follower
{
public:
    void observe(double turn_rate, double deviation);
    // In radians a sample; 0 unless it is five deviations from that.
    double frequency() const;
    // Returns the turn since the last call.
    double advance(int64_t time)
    {
        return frequency() * (time - std::exchange(d_time, time));
    }

private:
    double d_mean = 0, d_variance = 0, d_stated_variance = 0;
    int d_count = 0;
    int64_t d_time = 0;
};

// A phase that arises before the mixer turns the I/Q image the other way, as turning tx
// does. One that arises in the oscillator turns the image along with the signal.
class image_follower
{
public:
    // `image` was heard, with this variance, in a burst at this phase.
    void observe(std::complex<double> image, double variance, double phase);
    // Whether this burst's image is worth measuring.
    bool is_due(bool stepping)
    {
        return ++d_bursts <= 32 || (stepping && d_bursts % 8 == 0);
    }
    rotation rotate_by(double phase) const;

private:
    std::complex<double> d_if_before, d_if_after; // weighted sums
    double d_weight = 0;
    int64_t d_bursts = 0;
};

class burst_timer
{
public:
    bool has_reference() const { return !d_bands.empty() && !d_bands[0].path.empty(); }
    // Of the last burst, against what was expected of it.
    double gain() const { return d_gain; }
    int echo_reach(const burst_piece& p) const { return d_bands[p.band].path.reach(); }
    void predict(burst_piece& p);

    struct correction {
        double delay;
        rotation turn;
    };
    // `rx` begins at the time `found`, with the piece, and `planned` is how much later
    // that would be without a correction; a mere guess if it was `sought`. `earlier` is
    // the tx before it, as predict() takes it, if those echoes reach this far.
    correction time(burst_piece p,
                    int64_t found,
                    signal rx,
                    const signal& earlier,
                    double planned,
                    bool sought);

    auto resampler(double fraction) const { return d_edge.resampler(fraction); }

    // Takes the reference from tx and rx that are known to be aligned.
    void replace_reference(const signal& tx, const signal& rx);
    // The next burst is the reference.
    void forget_reference();
    // The delay has followed the path by this many samples.
    void slide(int step) { d_timing.drift -= step; }
    // A receiver that restarts turns all of rx, DC too, so that turn is the filter's.
    void leave_next_turn() { d_leaves_turn = has_reference(); }

private:
    int preamble_of(const burst_piece& p, int length);
    size_t band_of(const burst_piece& p);
    void learn(const burst_piece& p, signal rx, double delay, std::complex<double> gain);
    void follow_phase(double phase, double deviation);
    void measure_image(const burst_piece& p, const signal& rx, const burst_timing& fit);

    // A narrow burst says nothing of other frequencies, so each channel that tx hops to
    // has a model of its own.
    struct band {
        double centre; // in radians a sample
        reference_path path;
    };
    std::vector<band> d_bands;
    double d_gain = 1, d_applied_phase = 0;
    // Steps smaller than these leave the interference 32 and 26 dB down.
    step_filter d_timing{ 0.025 }, d_phase{ 0.05 };
    offset_follower d_offset;
    image_follower d_image;
    signal d_last_start; // of the burst before
    tick_grid d_ticks;
    band_edge d_edge;
    rotation d_turn;
    bool d_leaves_turn = false;
};

} // namespace gr::fdsic::kernel
