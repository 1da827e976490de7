// One Kalman filter for all that moves in a receiver's channel.
//
// Each gain has a value a, a velocity v and an acceleration c. Times are in samples.
//
//   a' = v,   v' = jω·v + c,   c' = jω·c + process noise
//
// So a constant plus a steady turn at the Doppler frequency ω needs no process noise.
#pragma once

#include "kernel/frame.h"
#include <Eigen/Core>

namespace gr::fdsic::kernel {

class gains
{
public:
    enum class kind {
        level, // a complex logarithm, whose rate is a frequency offset
        delay, // in samples; its imaginary part tilts the band
        echo,  // complex, with a Doppler frequency
    };

    // No gain is followed through changes that take fewer than `quickest` samples.
    explicit gains(double quickest = 0) : d_quickest(quickest) {}

    int size() const { return d_each.size(); }
    // It starts at zero, and exactly known. Its variance never exceeds `most`.
    void add(kind k, double most);
    void remove(int k);
    // The gains may have moved along `direction`, by about its length in `samples`.
    void loosen(const Eigen::VectorXcd& direction, double samples);
    // One of them may have jumped.
    void allow_jump(int k, double variance) { d_covariance(3 * k, 3 * k) += variance; }
    void shift(int k, complex value, complex velocity = 0);
    // What has not been seen for long is no longer extrapolated.
    void coast(double samples);

    void advance(double samples);
    // If a measurement, as `update` takes it, is further off than the covariance allows,
    // that is scaled up to match. Otherwise a wrong guess across a pause would be
    // believed.
    void admit(const Eigen::MatrixXcd& information, const Eigen::VectorXcd& gradient);
    // From Pᴴ·P and Pᴴ·e, for whitened signals P that the gains multiply, and a residual
    // e that stands for `time`. Returns the step in each value at that time.
    Eigen::VectorXcd update(const Eigen::MatrixXcd& information,
                            const Eigen::VectorXcd& gradient,
                            double time);

    // `time` samples from now.
    complex value(int k, double time = 0) const;
    complex velocity(int k, double time = 0) const;
    double velocity_variance(int k) const;
    complex acceleration(int k) const;
    // Of the gains' sum, with these weights.
    double acceleration_variance(const Eigen::RowVectorXcd& weights) const;
    double doppler(int k) const { return d_each[k].doppler; } // radians a sample
    // The error that is expected now, in units of that information's noise.
    double expected_error(const Eigen::MatrixXcd& information) const;

private:
    struct motion {
        kind type;
        double most;
        double doppler = 0, process_noise = 0;
        // Running means of the normalised innovation and of its square.
        complex trend = 0;
        complex expected = 0; // the mean of the prior on the value
        double dispersion = 1;
        double turning = 0, speed = 0; // running means, whose ratio is the Doppler
    };

    Eigen::Matrix3cd transition(int k, double samples) const;
    void transform(int k, const Eigen::Matrix3cd& by);
    complex lasting_rate(int k) const;
    void limit(int k);
    void adapt(int k, complex step, double before, double after);
    void follow_doppler(int k, double share);

    double d_quickest;
    std::vector<motion> d_each;
    Eigen::VectorXcd d_mean;
    Eigen::MatrixXcd d_covariance;
    double d_unseen = 0, d_interval = FRAME; // since the last update, and between two
};

} // namespace gr::fdsic::kernel
