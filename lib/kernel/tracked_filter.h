// One calibrated filter, applied tile by tile, with its gain, phase and channel tracked.
#pragma once

#include "kernel/channel_tracker.h"
#include "kernel/simd.h"

namespace gr::fdsic::kernel {

struct filter_design {
    std::vector<sample> mixes; // (FIRs, BRANCHES)
    std::vector<sample> taps;  // (FIRs, LAGS), from lag −MAX_LAG; zeros cost nothing
    std::vector<sample>
        distortion; // (BRANCHES) the amplifier's, which a new echo carries too
    sample dc, image;
    double tx_power;
    double pruning_error; // power that was given up for speed
};

enum class mode {
    fixed,    // rx has no influence on what is subtracted
    held,     // no adaptation, but rx passes when subtraction would be louder
    adaptive, // everything
};

// Energies over one tile.
struct tile_report {
    double rx = 0;       // without the filter's DC
    double unfitted = 0; // the residual before this tile was learned from; at most rx's
    double out = 0;
    bool transmitting = false;
    bool passed = false; // rx came through unchanged
};

class tracked_filter
{
public:
    // Throws std::invalid_argument for a design of the wrong shape, or one not finite.
    tracked_filter(const filter_design& design, bool track);

    // tx holds SPAN samples, rx and out TILE each, of which the first `count` are real.
    tile_report process(
        const sample* tx, const sample* rx, sample* out, int count, mode m, workspace& w);

    // Time passed with no samples.
    void skip(double samples);
    // True once for each dB that the gain moves: the amplifier may be driven differently.
    bool take_gain_step();
    // A frequency offset belongs to the radio, so it outlives a filter.
    void inherit_rotation(const tracked_filter& other);

    int taps() const;
    double pruning_error() const { return d_pruning_error; }

private:
    tile_sums compare_tile(const sample* rx, workspace& w) const;
    tile_sums compare_usable(const sample* tx, const sample* rx, int count, workspace& w);
    double colour() const;
    bool is_louder(const tile_sums& sums, double out_energy, int count) const;
    bool follow_gain(const tile_sums& sums, int count);
    void apply_channel_change();

    std::vector<tap> d_linear;
    std::vector<fir> d_nonlinear;
    size_t d_designed_firs; // d_moved_distortion may follow them
    fir d_moved_distortion;
    std::array<sample, channel_tracker::TAPS> d_calibrated{}; // the tracked taps at first
    size_t d_first_tracked = 0;                               // their place in d_linear
    sample d_dc;
    tx_front d_front;
    double d_amplitude = 0; // of the interference at unit tx power
    double d_pruning_error;
    bool d_tracks, d_was_held = false;

    drift_bank<1> d_gain;      // the logarithm of the complex gain, at the tile's centre
    double d_settled_gain = 0; // its real part at the last step
    channel_tracker d_channel;
    double d_usual_noise = 0; // residual power of recent tiles that fitted
};

} // namespace gr::fdsic::kernel
