// The path from aligned tx to rx, as the tracker's still taps learn it from some of the
// bursts. Each burst is timed against it, so that echoes do not count as noise and every
// burst is aligned as the first one was.
//
// At the band's edge the converters' filters pass a frequency f and its alias f − 1,
// which a delay φ turns by different angles. So a burst is heard as
//
//   H(f)·(resampled by φ) + G(f)·(exp(−j·2π·f·φ) − exp(−j·2π·(f − 1)·φ))·burst
//
// H is the taps' main branch and G their edge branch. G / H is added to the resampler.
#pragma once

#include "kernel/sync/delay_search.h"
#include "kernel/sync/resampler.h"
#include "kernel/track/still_taps.h"
#include <map>

namespace gr::fdsic::kernel {

class reference_path
{
public:
    // Here and below, tx has ECHO_TAIL more samples than rx before, and ECHO_LEAD after.
    // rx holds it `fraction` of a sample late. An example that is not `urgent` waits for
    // the next solve.
    void learn(const signal& tx, double fraction, const signal& rx, bool urgent);
    // What rx would hold. While no tap is known, that is tx itself.
    signal predict(const signal& tx);
    // The lag of its last echo.
    int reach() const { return d_reach; }
    // Null while the plain resampler is as good.
    std::shared_ptr<const complex_taps> resampler(double fraction) const;

private:
    spectrum distortion_of(const sample* tx, int count) const;
    void begin(const sample* tx, const sample* rx, int count);
    bool add(const evidence& example, bool urgent);
    void solve();

    still_taps d_still{ 1 };
    int d_reach = 0;
    std::map<int, spectrum> d_responses; // H, for each size of FFT that has been needed
    spectrum d_edge_ratio;               // G / H, if there is a G

    // One term for the amplifier, whose distortion is the loudest noise in a burst's fit.
    float d_power = 0, d_mean_drive = 0; // of the first example
    complex d_compression;
    double d_information = 0;
};

} // namespace gr::fdsic::kernel
