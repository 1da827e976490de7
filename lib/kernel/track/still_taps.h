// The part of a receiver's channel that holds still, and all that is known of it.
#pragma once

#include "kernel/track/innovation.h"
#include "kernel/track/sparse_solve.h"
#include "kernel/track/tx_bands.h"

namespace gr::fdsic::kernel {

using motion_views = std::vector<std::vector<motion_view>>; // for each transmitter

struct expectation {
    motion_views moving;
    per_band<float> whitening; // of the last frame
    double gain_error;         // in one frame, as a share of the interference
    int frame;                 // samples
    double least_share;        // an error below this is no finding
    // The nats that a remote signal can pass off as an echo, times the samples tested.
    double imitation = 0;
    bool doubted = false; // the last review found more error than any motion makes
};

struct review_result {
    finding strongest;
    double samples = 0; // that it was found in
    bool forgot = false;
    double excess = 0; // the error beyond chance, as a share of the interference
};

class still_taps
{
public:
    // With a `memory`, in samples, the taps are the channel's mean over that time, and an
    // echo that moves is noise to them.
    explicit still_taps(int inputs, double memory = 0);
    double memory() const { return d_memory; }

    // Returns the transmitters that have moved to another band.
    std::vector<int> add(const evidence& frame);
    // The same for frames that do not follow on: every band is heeded, and none
    // forgotten.
    void add_whole(const evidence& frame)
    {
        d_recent.add(frame, d_responses, band_levels(d_bands.size(), frame.sounded));
    }

    // Tests the frames since the last review, and forgets what they contradict.
    review_result review(const expectation& expected);
    // Enough has come in to be worth a solve.
    bool is_due() const;
    // Returns its cost, in complex multiplications.
    double solve(double least_share);
    // Keeps this share of the information, but in no band less than it had `before`.
    void discount(double share, const band_levels& before);
    // Adds factor·taps, which something else has stood for so far.
    void take_over(int input,
                   const Eigen::VectorXcd& taps,
                   int first_lag,
                   const spectrum& response,
                   complex factor);

    const responses& response() const { return d_responses; }
    const Eigen::VectorXcd& taps(int branch) const { return d_taps[branch]; }
    tx_bands& bands(int input) { return d_bands[input]; }
    const tx_bands& bands(int input) const { return d_bands[input]; }
    int count() const { return d_count; }
    // How many of them a tx of this bandwidth can tell apart.
    int freedom(double bandwidth) const;
    // Of each transmitter's strongest tap.
    int lag(int input) const { return d_lags[input]; }
    double unreviewed_samples() const { return d_recent.samples(); }
    const band_levels& information() const { return d_past.levels(); }
    // Of the gain that the unsolved frames' tx sees, as a share: 1 in a band that is new.
    double doubt(int input) const;
    // As a share of the interference. A tap that was chosen for its size errs twice as
    // far.
    double expected_error() const { return 2.0 * d_count / (d_explained + 1e-300); }

private:
    review_result test(const normal_equations& fresh,
                       const std::vector<normal_equations*>& old,
                       const expectation& expected);
    std::vector<tap_place> candidates() const;

    // Up to the last solve, from there to the last review, and since then.
    normal_equations d_past, d_batch, d_recent;
    double d_reviewed = 0; // the samples in the batch, when it was last tested whole

    std::vector<Eigen::VectorXcd> d_taps;
    responses d_responses;
    std::vector<int> d_lags;
    std::vector<tx_bands> d_bands;
    double d_memory;
    int d_count = 0;
    double d_explained = 0;
};

} // namespace gr::fdsic::kernel
