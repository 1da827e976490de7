#include "kernel/track/echo_shape.h"

#include "kernel/priors.h"
#include <Eigen/Cholesky>

namespace gr::fdsic::kernel {

namespace {
constexpr double UNLIKE = 0.03;  // the variance of the nearest taps about a pure delay
constexpr double DUE = 0.5;      // of the old information
constexpr int LONGEST_WAIT = 64; // frames
} // namespace

echo_shape::echo_shape(double lag)
    : d_lag(std::clamp<int>(std::lround(lag), REACH - EARLY_TAPS, LATE_TAPS - 1 - REACH)),
      d_taps(SIZE),
      d_precision(SIZE)
{
    for (int i = 0; i < SIZE; i++) {
        const double x = first_lag() + i - lag;
        const double window =
            std::cos(M_PI / 2 * std::min(std::abs(x) / (REACH + 1), 1.0));
        d_taps[i] = (x == 0 ? 1 : std::sin(M_PI * x) / (M_PI * x)) * window * window;
        d_precision[i] = std::pow(1 + x * x / 4, 2) / UNLIKE;
    }
    d_start = d_taps;
    to_response(d_taps, first_lag(), d_response);
}

void echo_shape::add(const spectrum& sent,
                     const spectrum& error,
                     complex gain,
                     double information,
                     int rivals)
{
    d_weight += information + 1e-300;
    d_mean += (gain - d_mean) * information / d_weight;
    const sample change(gain - d_mean);
    each_pack(0,
              BINS,
              [=,
               z = sent.data(),
               e = error.data(),
               g = d_new_gradient.data(),
               r = d_new_information.data()](int i) {
                  const pack signal = pack::at(z, i) * pack::all(change);
                  (pack::at(g, i) + pack::at(e, i).times_conj(signal)).put(g, i);
                  (pack::at(r, i) + signal.times_conj(signal) * rivals).put(r, i);
              });
    d_news += information * std::norm(change), d_frames++;
}

bool echo_shape::is_due() const
{
    return d_news > std::max(DUE * d_known, SIGNIFICANT) || d_frames >= LONGEST_WAIT;
}

void echo_shape::solve(double kept)
{
    kept *= d_known / (d_known + TURNOVER * d_news + 1e-300);
    d_information *= kept, d_gradient *= kept, d_weight *= std::max(kept, 0.5);
    d_known = kept * d_known + d_news;
    spectrum gradient(BINS), information(BINS);
    inverse_fft(d_new_gradient, gradient), inverse_fft(d_new_information, information);
    for (int i = 0; i < SIZE; i++) {
        d_gradient[i] += complex(gradient[bin_of(first_lag() + i)]);
        for (int k = 0; k < SIZE; k++)
            d_information(i, k) += complex(information[bin_of(i - k)]);
    }
    for (spectrum* sum : { &d_new_gradient, &d_new_information })
        std::fill(sum->begin(), sum->end(), 0);
    d_news = 0, d_frames = 0, d_mean = 0;

    // The shape's size is the gain's to find. A noisy gain would otherwise shrink it.
    const Eigen::VectorXcd along = d_information * d_taps;
    d_gradient -= along * d_taps.dot(d_gradient) / (d_taps.dot(along).real() + 1e-300);

    Eigen::MatrixXcd posterior = d_information;
    posterior.diagonal() *= 1 + 1e-5; // it was summed in single precision
    posterior.diagonal() += d_precision;
    const Eigen::VectorXcd step =
        posterior.ldlt().solve(d_gradient - d_precision.cwiseProduct(d_taps - d_start));
    if (!step.allFinite())
        return;
    d_taps += step, d_gradient -= d_information * step;
    to_response(d_taps, first_lag(), d_response);
}

} // namespace gr::fdsic::kernel
