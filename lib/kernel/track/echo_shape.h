// The taps that one mover's gain multiplies. An echo carries the radio's own filters, so
// it starts as a pure delay and is then learnt by least squares.
#pragma once

#include "kernel/spectra.h"

namespace gr::fdsic::kernel {

class echo_shape
{
public:
    static constexpr int REACH = 16, SIZE = 2 * REACH + 1;

    explicit echo_shape(double lag);

    // `sent` and `error` are whitened. `gain` is what multiplied the shape in that frame,
    // and `information` what the frame holds of the gain. The error is shared among
    // `rivals` shapes, this one included, which would overshoot if each took it all.
    void add(const spectrum& sent,
             const spectrum& error,
             complex gain,
             double information,
             int rivals);
    bool is_due() const;
    // Only the gain's changes tell the shape from the still taps. So before a solve, they
    // must take over this mean, which is then zero.
    complex mean_gain() const { return d_mean; }
    // Keeps that share of the old information.
    void solve(double kept);

    int lag() const { return d_lag; }
    int first_lag() const { return d_lag - REACH; }
    const Eigen::VectorXcd& taps() const { return d_taps; }
    const spectrum& response() const { return d_response; }

private:
    int d_lag;
    Eigen::VectorXcd d_taps, d_start, d_gradient = Eigen::VectorXcd::Zero(SIZE);
    Eigen::VectorXd d_precision; // of the prior around the start
    Eigen::MatrixXcd d_information = Eigen::MatrixXcd::Zero(SIZE, SIZE);
    spectrum d_response = spectrum(BINS);

    // Since the last solve.
    spectrum d_new_gradient = spectrum(BINS), d_new_information = spectrum(BINS);
    double d_news = 0, d_known = 0; // information along the shape itself
    complex d_mean;
    double d_weight = 0;
    int d_frames = 0;
};

} // namespace gr::fdsic::kernel
