// The filter in use, and a candidate that must beat it before it takes over.
//
// An automatic calibration may have caught a fault or a burst of remote signal. It is run
// beside the current filter, unheard, so a bad one costs nothing. The filter from before
// a jump is kept for a while too, in case the jump was only a spell of clipping or the
// like.
#pragma once

#include "kernel/tracked_filter.h"
#include <cstdint>
#include <memory>

namespace gr::fdsic::kernel {

class two_path
{
public:
    // `trusted` filters, and the first, take over at once.
    void offer(std::unique_ptr<tracked_filter> filter, bool trusted);
    // As tracked_filter::process. With no filter, rx passes.
    tile_report
    process(const sample* tx, const sample* rx, sample* out, int count, mode m);
    void skip(double samples);

    // True once each time that a new calibration looks worth its cost.
    bool take_refresh_request();
    // The radio really is changing, so the next request should not be held back for long.
    void expect_change()
    {
        d_holdoff = MIN_HOLDOFF;
        d_held_for = std::min(d_held_for, MIN_HOLDOFF);
    }

    const tracked_filter* current() const { return d_current.get(); }
    long installed() const { return d_installed; }

private:
    // Requests that bring no better filter (a remote station coming and going) back off.
    static constexpr int64_t MIN_HOLDOFF = 1 << 17, MAX_HOLDOFF = 1 << 23;

    void judge(const tile_report& current, const tile_report& candidate, int count);
    void probe_fallback(const sample* tx, const sample* rx, const tile_report& current);
    void watch(const tile_report& report, int count);
    void adopt(std::unique_ptr<tracked_filter> filter);

    workspace d_workspace;
    std::unique_ptr<tracked_filter> d_current, d_candidate, d_fallback;
    long d_installed = 0;

    double d_evidence = 0; // for the candidate, in nats
    int d_trial_tiles = 0;

    bool d_jumped = false; // since the current filter took over
    int d_fallback_tiles = 0;

    double d_usual = 0; // residual power while transmitting
    int d_raised_tiles = 0;
    int64_t d_holdoff = MIN_HOLDOFF, d_held_for = MIN_HOLDOFF;
    bool d_gain_stepped = false, d_request = false;
};

} // namespace gr::fdsic::kernel
