// What is known of one transmitter's amplifier and I/Q image, from every receiver.
//
// A receiver's own image looks much like the transmitter's, so both are in one solve.
#pragma once

#include "kernel/track/learner.h"

namespace gr::fdsic::kernel {

class amplifier_belief
{
public:
    amplifier_belief(int input, int receivers);

    void advance(double samples) { d_elapsed += samples, d_unshifted += samples; }
    // Forming every term is dear, so few frames are learnt from: those with the highest
    // peaks, and ever fewer others.
    bool is_due(const transmitter& tx, double floor, bool risen);
    // From the epoch that `learning` has just finished.
    void learn(const transmitter& tx,
               int receiver,
               const channel& state,
               learner& learning,
               const lesson& how);
    // Gives the transmitter what has been learnt.
    void apply(transmitter& tx);

    // This belief's share of that receiver's image.
    complex rx_image(int receiver) const;
    // Against the interference.
    double expected_error() const { return d_error; }

private:
    // Leaves the whitened signal of each parameter in `signals`.
    void form_signals(const transmitter& tx,
                      const channel& state,
                      evidence& epoch,
                      std::vector<spectrum>& signals,
                      bool search);
    void turn_image(double turn);
    void forget(const Eigen::MatrixXcd& information, const Eigen::VectorXcd& gradient, bool test);
    void solve(double least_share);

    int d_input;
    Eigen::VectorXcd d_mean, d_applied, d_gradient;
    Eigen::VectorXd d_precision; // of the prior
    Eigen::MatrixXcd d_information;
    double d_new_turn = 0; // of the image, that the transmitter has yet to be given
    bool d_turns = false;

    double d_elapsed = 0, d_unshifted = 0; // samples since a lesson, and since d_information's time
    double d_error = 1;
    int d_lessons = 0; // since the last surprise
    float d_peak = 0;  // the highest that has been learnt from
    bool d_wanted = false;
};

} // namespace gr::fdsic::kernel
