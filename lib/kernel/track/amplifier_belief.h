// What is known of one transmitter's amplifier and I/Q image, from every receiver.
//
// A receiver's own image looks much like the transmitter's, so both are in one solve.
#pragma once

#include "kernel/track/learner.h"

namespace gr::fdsic::kernel {

class amplifier_belief
{
public:
    amplifier_belief(int input, int receivers, double rate_hz);

    void advance(double samples) { d_elapsed += samples, d_unshifted += samples; }
    // Forming every term is dear, so few frames are learnt from: those with the highest
    // peaks, and ever fewer others.
    bool is_due(const transmitter& tx, double floor, bool risen, bool stays);
    // From the epoch that `learning` has just finished.
    void learn(const transmitter& tx,
               int receiver,
               const channel& state,
               learner& learning,
               const lesson& how);
    // Keeps the weights, but none of the information behind them.
    void doubt()
    {
        d_past.scale(0), d_recent.scale(0), d_centre.setZero(), d_lessons = 0, d_peak = 0;
    }
    // Forgets the curve too. One from another level of tx is a poor place to start.
    void straighten(transmitter& tx)
    {
        doubt(), d_mean.head(TERMS) = Eigen::VectorXcd::Unit(TERMS, 0), apply(tx);
    }
    // Keeps the weights, and this share of that information.
    void discount(double share);
    // Gives the transmitter what has been learnt.
    void apply(transmitter& tx);

    // This belief's share of that receiver's image.
    complex rx_image(int receiver) const;
    // Against the interference.
    double expected_error() const { return d_error; }

private:
    struct equations {
        explicit equations(int size)
            : information(Eigen::MatrixXcd::Zero(size, size)),
              gradient(Eigen::VectorXcd::Zero(size))
        {
        }
        void add(const equations& other)
        {
            information += other.information, gradient += other.gradient,
                signal += other.signal;
        }
        void ignore(int k)
        {
            information.row(k).setZero(), information.col(k).setZero(), gradient[k] = 0;
        }
        void scale(double kept) { information *= kept, gradient *= kept, signal *= kept; }

        Eigen::MatrixXcd information;
        Eigen::VectorXcd gradient;
        double signal = 0; // the whole interference over the noise
    };
    static constexpr int RUN = 8; // bins

    // Leaves the whitened signal of each parameter in `signals`.
    void form_signals(const transmitter& tx,
                      const channel& state,
                      evidence& epoch,
                      std::vector<spectrum>& signals,
                      bool search);
    void turn_image(double turn);
    void leave_to_taps(std::vector<spectrum>& signals,
                       std::array<spectrum, 3>& gains,
                       spectrum& error);
    void take(const equations& fresh, double independent, bool test);
    // Returns the covariance.
    Eigen::MatrixXcd solve(double least_share);

    int d_input, d_frame, d_longest_wait; // the last in frames
    Eigen::VectorXcd d_mean, d_applied;
    Eigen::VectorXcd d_centre;    // of the prior
    Eigen::MatrixXcd d_precision; // likewise
    equations d_past, d_recent; // before the last test that had enough samples, and since
    double d_independent = 0;   // samples in the latter
    std::array<double, BINS / RUN>
        d_sounded{};       // above zero where tx itself has been sent
    double d_new_turn = 0; // of the image, that the transmitter has yet to be given
    bool d_turns = false;
    bool d_restarted = false;     // at a turn that no epoch has been predicted with yet
    std::optional<double> d_line; // a turn that the last lesson showed

    double d_elapsed = 0,
           d_unshifted = 0; // samples since a lesson, and since the image's time
    double d_error = 1;
    int d_lessons = 0; // since the last surprise
    double d_span = 0; // samples from the first of those to the last
    float d_peak = 0;  // the highest that has been learnt from
    bool d_wanted = false;
};

} // namespace gr::fdsic::kernel
