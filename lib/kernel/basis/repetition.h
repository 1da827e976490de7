// Finds what tx repeats, such as preambles and pilots.
//
// A remote station with the same modem sends those too, so they say nothing reliable
// about the channel. Half the difference between tx and its earlier frame holds only what
// is new, and is what the tracker learns from.
#pragma once

#include "kernel/frame.h"
#include <cstdint>

namespace gr::fdsic::kernel {

class repetition
{
public:
    // Takes the next samples of tx, which has `bandwidth` independent samples for each.
    // If it repeats in part, returns true and gives those of one modem frame or one burst
    // earlier.
    bool push(const sample* tx, int count, float bandwidth, sample* earlier);
    // Looks at the signal again, since it may be another.
    void search_soon() { d_search_at = std::min(d_search_at, d_rested_at); }

    // True for a sweep, a tone, a loop or one packet over and over, where a remote
    // station that sends the same is hidden.
    bool nothing_new() const { return d_loops || is_beacon(); }
    // Much of tx is a tone, as in AM or on-off keying.
    bool has_carrier() const { return d_has_carrier; }
    // The samples in that loop: 1 for a tone, and 0 if there is none.
    int loop_length() const { return d_loop_length; }
    bool is_tone() const { return d_loop_length == 1; }
    // The samples in a symbol, if each is the same chirp begun at another place, as in
    // LoRa; otherwise 0. For so long, a station with the same modem looks like an echo.
    int chirp_length() const { return d_chirp_length; }
    // The share of the band that such chirps or a sweep cross, or 0.
    double swept_band() const { return d_swept_band; }

    // Too little of tx has been seen to tell whether it repeats.
    bool is_unexamined() const;

private:
    static constexpr int LONGEST = 1 << 15; // frame, or part of a burst, that is compared
    // Bursts with another start before no preamble is expected, and independent samples
    // that must match before one is.
    static constexpr int PATIENCE = 8;

    bool is_beacon() const;
    void collect(const sample* tx, int count);
    void search(int ahead);
    bool may_hold_a_gap(const sample* tx, int count, float level) const;
    void follow(const sample* tx, int count, sample* earlier);
    void follow_bursts(const sample* tx, int count, sample* earlier);
    void begin_burst(const sample* tx, int available);

    int64_t d_position = 0, d_search_at = 0, d_rested_at = 0, d_rest = 0;
    std::vector<sample> d_history;
    int d_period = 0, d_loop_length = 0, d_chirp_length = 0;
    double d_swept_band = 0;
    bool d_loops = false, d_has_carrier = false;
    float d_bandwidth = 1;

    std::vector<sample> d_frame; // the last period
    int d_period_index = 0;

    // From their starts. Each earlier burst is laid over those before it.
    std::vector<sample> d_burst, d_earlier_bursts;
    int d_burst_length = 0; // without the silence after it
    int d_lead = 0, d_silence = 1 << 20;
    float d_likeness = 0; // from 0 to PATIENCE
    float d_peak = 0;     // power
    // The last burst's energy and that of its change, and lately the share that was new.
    float d_energy = 0, d_change = 0, d_new_share = 1;
    int64_t d_burst_at = 0;
    bool d_overlong = false, d_was_overlong = false; // it outlasted what is compared
    bool d_in_burst = false, d_bursts_match = false;
};

} // namespace gr::fdsic::kernel
