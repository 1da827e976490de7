// A stretch of the residual and of tx, weighted by the noise: the only estimate of it.
//
// The noise is the residual's power, but for what plainly follows tx. Both signals get
// the same weights in time and in frequency, so each update is an exact least-squares
// problem on them. Its step can then explain no more than the residual holds, and cannot
// overshoot.
#pragma once

#include "kernel/basis/transmitter.h"
#include <optional>

namespace gr::fdsic::kernel {

// Of tx's power in its best band: an image or distortion is fainter.
constexpr float FAINT = 0.02;

// In frequency: tx has never moved, it has and stays for now, or it hops or sweeps on.
enum class tx_course { fixed, staying, moving };

class evidence
{
public:
    explicit evidence(int inputs);

    // `residual` is a buffer, of which the last `count` samples before END are used. Each
    // tx is seen at its lag. The noise is at least `least`. A filter's lesson has
    // the `known` noise in tx's band as well. Returns false if there is nothing to learn
    // from. `sent` is left for the caller to whiten.
    bool measure(const spectrum& residual,
                 int count,
                 const transmitters& tx,
                 const std::vector<int>& lags,
                 double least,
                 std::optional<double> known = {},
                 tx_course course = tx_course::fixed);

    void scale_noise(float factor);

    spectrum& branch(int b) { return sent[b / BRANCHES_PER_TX][b % BRANCHES_PER_TX]; }
    // Of the error, as if it had not been whitened.
    double error_energy() const;

    time_window window;
    per_band<float> whitening{}; // so that |whitening·signal|² sums to information
    // 1, or 0 where tx shows only by the window's leakage. That would pass for
    // information about the taps in bands that tx has never sounded.
    per_band<float> sounded{};
    spectrum error = spectrum(BINS);
    std::vector<branch_spectra> sent; // the new part of each tx

    double time = 0;      // of tx's energy, in samples after END
    double bandwidth = 1; // tx's independent samples for each sample
    double samples = 0;   // Σ window²

private:
    // Returns the noise per sample for each unit of it in a bin, or 0 with no tx.
    double weigh_time(const spectrum& residual,
                      const transmitters& tx,
                      const std::vector<int>& lags,
                      bool even);

    void measure_bands(double per_bin);
    // So many neighbours share one level, since a short window resolves fewer.
    int unresolved_bands() const;
    void leave_out_band_errors(per_band<double>& noise) const;
    void fill_dips(per_band<double>& noise) const;

    per_band<float> d_power{};
    per_band<double> d_noise{};       // per sample
    per_band<double> d_independent{}; // of tx's samples
    spectrum d_scratch = spectrum(BINS);
};

} // namespace gr::fdsic::kernel
