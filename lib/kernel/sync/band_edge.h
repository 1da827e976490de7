// Learns how a fraction of a sample acts at the band's edge.
//
// There the converters' filters pass a frequency f and its alias f − 1, which a delay φ
// turns by different angles. So a burst that reaches the edge, as plain OFDM does, is
// heard as
//
//   H(f)·(resampled by φ) + G(f)·(exp(−j·2π·f·φ) − exp(−j·2π·(f − 1)·φ))·burst
//
// and G / H, which belongs to the radio, is added to the resampler.
#pragma once

#include "kernel/sync/match.h"
#include "kernel/sync/resampler.h"
#include <memory>

namespace gr::fdsic::kernel {

class band_edge
{
public:
    // rx holds tx delayed by `fraction`, from -0.5 to 0.5, at this gain. tx has
    // RESAMPLER_REACH more samples on each side.
    void observe(const sample* tx,
                 const signal& rx,
                 double fraction,
                 std::complex<double> gain);
    // Null while the plain resampler is as good.
    std::shared_ptr<const complex_taps> resampler(double fraction) const;

private:
    using complex = std::complex<double>;

    static constexpr int SIZE = 256,
                         SIDE = SIZE / 16; // bins: in all, and beside the edge
    static constexpr int LEARNT_BINS = 2 * SIDE + 1;

    // Of the products of the resampled burst u, the difference v of its two delays, and
    // rx.
    struct bin_sums {
        double uu = 0, vv = 0, rr = 0;
        complex uv, ur, vr;
    };

    void solve();

    std::array<bin_sums, LEARNT_BINS> d_sums{};
    std::array<sample, LEARNT_BINS> d_correction{}; // G / H
    double d_blocks = 0;
    int64_t d_bursts = 0;
    bool d_matters = false;
};

} // namespace gr::fdsic::kernel
