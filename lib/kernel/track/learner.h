// Updates one receiver's channel from its residual.
//
// Gains and shapes learn from each frame. The still taps and the amplifiers learn from
// epochs, which are long enough to hold the latest echo: one long frame, or several
// short.
#pragma once

#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

struct lesson {
    double floor; // the noise against the interference, as far as it is the receiver's
    bool urgent;  // the residual has just risen
    std::optional<double> known_noise; // of a filter's prediction, which is not tested
    int chirp_length = 0; // samples for which a remote symbol can pass for an echo
};

// An error in a band, or from a transmitter, that is new says nothing of the others.
bool is_familiar(const channel& state, const transmitters& tx);

class learner
{
public:
    learner(int inputs, double rate_hz);

    // `residual` is rx less `dc` and the prediction.
    void learn(channel& state,
               const transmitters& tx,
               const sample* rx,
               sample dc,
               const sample* residual,
               int count,
               const lesson& how);
    // Predicts the last epoch again, and learns from what is left now.
    void repeat(channel& state, const transmitters& tx, const lesson& how);
    // Call before each frame.
    void advance(double samples);
    void drop_epoch() { d_pending = 0; }

    // The epoch that ended with this frame, or null.
    evidence* epoch() { return d_has_epoch ? &d_epoch : nullptr; }
    void close_epoch() { d_has_epoch = d_progressed = false; }
    bool is_within_epoch() const { return d_pending > 0; }
    // Notes that `parameters` have brought a residual from one energy to another.
    void
    note_progress(const evidence& frame, double before, double after, int parameters);
    // This frame's prediction, or the last round's, was mostly error that is now known.
    bool has_revised() const { return d_revised; }
    bool has_progressed() const { return d_progressed; }
    // The taps have just been found to have changed.
    bool has_forgotten() const { return d_forgot; }
    // The taps are about right, so that what they leave may be the amplifier's doing.
    bool has_the_path() const { return d_excess < 10 * LARGEST_ERROR; }
    bool may_spend() const { return d_credit > 0; }
    void spend(double seconds) { d_credit -= seconds; }

    double bandwidth() const { return d_bandwidth; }
    // The last review found nothing.
    bool is_calm() const { return d_calm; }
    // The error that the state is known or expected to have, against the interference.
    double error(const channel& state) const;
    double gain_error(const channel& state) const;
    // Of the last epoch's gain as a whole, before it was learnt from.
    double gain_variance() const { return d_gain_variance; }

private:
    bool
    measure(const channel&, const transmitters&, evidence&, int count, const lesson&);
    void learn_gains(channel& state,
                     const transmitters& tx,
                     evidence& frame,
                     const lesson& how);
    void learn_still(channel& state, const lesson& how);
    bool review(channel& state, const lesson& how);

    const double d_rate_hz;
    const int d_frame_samples;
    spectrum d_rx = spectrum(END), d_residual = spectrum(END);
    evidence d_frame, d_epoch;
    std::vector<spectrum> d_signals;       // that the gains multiply
    std::vector<branch_spectra> d_shifted; // tx as a distant mover shows it
    Eigen::MatrixXcd d_gain_information;   // as a share of the interference

    double d_prior_gain_error = 0; // likewise, before the last update

    double d_gain_variance = 1;
    double d_mean_residual = 0; // a power, over about as long as the taps remember
    int d_pending = 0;
    double d_learnt = 0, d_since_review = 0; // samples
    int d_suspicion = 0, d_rest = 0;         // reviews
    double d_credit, d_bandwidth = 1, d_excess = 0;
    bool d_has_epoch = false, d_revised = false, d_progressed = false, d_calm = false;
    bool d_must_solve = false, d_forgot = false, d_urgent = false;
};

inline sent_spectra spectra_of(const transmitters& tx)
{
    sent_spectra sent{};
    std::transform(tx.begin(), tx.end(), sent.begin(), [](auto& t) { return &t.sent(); });
    return sent;
}

} // namespace gr::fdsic::kernel
