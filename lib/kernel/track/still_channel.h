// The part of the channel that holds still: weighted least squares over all the frames so
// far, in which every frequency has its own information.
//
// A band that tx has left keeps what was learnt in it. Information is given up only in a
// band whose innovations show that the channel has changed.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

class still_channel
{
public:
    explicit still_channel(int inputs);

    // True when the taps have moved, by the spectra that last_step() then holds.
    bool learn(const tx_spectrum& bands, const evidence& frame, bool urgent);
    // What distortion alone taught of a band is only as good as the amplifier's model.
    void doubt_distortion(float kept);
    // Makes room for the main path's long tails, whatever the data say.
    void cover_tails();
    void shift(int by, int input);

    const tap_array& taps(int input) const { return d_taps[input]; }
    const std::vector<spectrum>& last_step() const { return d_step; }
    // A solve is due, and has had to wait.
    bool is_behind() const { return d_due; }
    // The taps in use. The span grows when the data call for it.
    int first_tap() const;
    int end_tap() const;
    // The error's power under this tx, where the interference is about 1.
    double expected_error(const tx_spectrum& bands) const;
    // Bands in which tx itself has been heard, and cancelled.
    const per_band<bool>& known() const { return d_known; }

private:
    void open_new_bands();
    void accumulate(const tx_spectrum& bands, const evidence& frame);
    bool forget_changed_bands(const tx_spectrum& bands);
    bool has_grown(const tx_spectrum& bands) const;
    void discount(int band, float kept);
    void drop_pending();
    void solve(bool may_grow);
    void choose_span(bool may_grow);
    void apply_solution();

    int d_inputs, d_span = 0;
    std::vector<tap_array> d_taps, d_solution;
    std::vector<tap_array> d_unexplained; // the gradient that is left outside the span
    // For each pair of inputs a ≥ b: as solved, and since.
    std::vector<spectrum> d_information, d_pending;
    std::vector<spectrum> d_gradient, d_step;
    std::vector<per_band<double>> d_band_information, d_band_pending;
    std::vector<per_band<std::complex<double>>> d_band_gradient;
    per_band<bool> d_known{}, d_sounded{};

    int d_pending_frames = 0, d_restless_frames = 0;
    int d_futile_trials =
        0; // of longer spans, in a row; each makes the next one wait longer
    bool d_due = false, d_pending_is_calm = true;
    bool d_was_discounted = false; // so d_unexplained no longer matches the information
    double d_credit, d_growth_credit; // multiply-adds that solves may still spend

    toeplitz_solver d_solver;
    tap_transform d_transform;
    spectrum d_scratch = spectrum(BINS);
    precise_spectrum d_bins = precise_spectrum(BINS), d_lags = precise_spectrum(BINS);
};

} // namespace gr::fdsic::kernel
