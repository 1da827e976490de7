#include "kernel/track/gains.h"

#include "kernel/priors.h"
#include "kernel/track/innovation.h"
#include <Eigen/Cholesky>
#include <Eigen/LU>

namespace gr::fdsic::kernel {

using Eigen::Matrix3cd, Eigen::MatrixXcd, Eigen::VectorXcd;

namespace {
constexpr complex J(0, 1);
// Process noise: at first against the error that was found, at least against the
// acceleration's variance, and at most against the value's.
constexpr double FIRST_NOISE = 0.01, LEAST_NOISE = 1e-3, MOST_NOISE = 4;
constexpr double LEAST_DISPERSION = 1e-3; // of innovations, against what is expected
// The speeds of the process noise and of the Doppler, against that of the value.
constexpr double ADAPTATION = 2, DOPPLER_GAIN = 0.25;
constexpr double AT_REST = 0.05;   // the weight of a doubtful velocity, as no Doppler
constexpr double FASTEST_TURN = 1; // radians between two updates
} // namespace

void gains::add(kind k, double most)
{
    d_each.push_back({ k, most });
    d_mean.conservativeResizeLike(VectorXcd::Zero(3 * size()));
    d_covariance.conservativeResizeLike(MatrixXcd::Zero(3 * size(), 3 * size()));
    if (size() == 1)
        d_unseen = 0;
}

void gains::remove(int k)
{
    std::vector<int> kept;
    for (int i = 0; i < 3 * size(); i++)
        if (i / 3 != k)
            kept.push_back(i);
    d_mean = d_mean(kept).eval(), d_covariance = d_covariance(kept, kept).eval();
    d_each.erase(d_each.begin() + k);
}

void gains::loosen(const VectorXcd& direction, double samples)
{
    const double deviations[] = { 3, 3 / samples, 1 / (samples * samples) };
    for (int i = 0; i < size(); i++) {
        for (int k = 0; k < size(); k++)
            for (int n = 0; n < 3; n++)
                d_covariance(3 * i + n, 3 * k + n) +=
                    direction[i] * std::conj(direction[k]) * std::pow(deviations[n], 2);
        d_each[i].process_noise +=
            FIRST_NOISE * std::norm(direction[i]) / std::pow(samples, 5);
    }
}

void gains::shift(int k, complex value, complex velocity)
{
    d_mean[3 * k] += value, d_mean[3 * k + 1] += velocity;
}

// Offsets between clocks and oscillators go on for ever, so those rates stay if certain.
complex gains::lasting_rate(int k) const
{
    const complex v = d_mean[3 * k + 1];
    const complex rate = d_each[k].type == kind::level   ? J * v.imag()
                         : d_each[k].type == kind::delay ? v.real()
                                                         : complex();
    return std::norm(rate) < CERTAIN * velocity_variance(k) ? 0 : rate;
}

void gains::coast(double t)
{
    for (int k = 0; k < size(); k++) {
        complex& v = d_mean[3 * k + 1];
        const complex kept = lasting_rate(k);
        d_each[k].expected += kept * t;
        d_covariance(3 * k + 1, 3 * k + 1) += std::norm(v - kept);
        v = kept, d_mean[3 * k + 2] = 0;
        transform(k, Matrix3cd{ { 1, t, 0 }, { 0, 1, 0 }, { 0, 0, 1 } });
        limit(k);
    }
}

Matrix3cd gains::transition(int k, double t) const
{
    const complex s = J * d_each[k].doppler, x = s * t, turn = std::exp(x);
    // ∫ e^{sτ} and ∫ τ·e^{sτ}, by their series where the closed forms lose digits.
    const bool small = std::norm(x) < 1e-6;
    const complex once = small ? t * (1.0 + x / 2.0 + x * x / 6.0) : (turn - 1.0) / s;
    const complex twice = small ? t * t * (0.5 + x / 3.0) : (t * turn - once) / s;
    return Matrix3cd{ { 1, once, twice }, { 0, turn, t * turn }, { 0, 0, turn } };
}

void gains::transform(int k, const Matrix3cd& by)
{
    d_mean.segment<3>(3 * k) = by * d_mean.segment<3>(3 * k);
    auto columns = d_covariance.middleCols<3>(3 * k);
    for (int i = 0; i < 3 * size(); i++)
        columns.row(i) = columns.row(i) * by.adjoint();
    const Matrix3cd own = by * columns.middleRows<3>(3 * k);
    for (int i = 0; i < 3 * size(); i++)
        d_covariance.block<3, 1>(3 * k, i) = columns.row(i).adjoint();
    d_covariance.block<3, 3>(3 * k, 3 * k) = own;
}

// The prior enters as a measurement, which leaves alone what the data have shown: gains
// that tx cannot tell apart would otherwise drift off together. An echo's mean is zero,
// and a level's or a delay's is where its lasting rate takes it.
void gains::limit(int k)
{
    const double variance = d_covariance(3 * k, 3 * k).real();
    const double share = d_each[k].most / variance;
    if (!(share > 0 && share < 1))
        return;
    const VectorXcd gain = d_covariance.col(3 * k) / variance;
    d_mean -= gain * ((d_mean[3 * k] - d_each[k].expected) * (1 - share));
    d_covariance -= gain * gain.adjoint() * (variance * (1 - share));
    d_each[k].process_noise *= share;
}

void gains::advance(double t)
{
    d_unseen += t;
    const double t2 = t * t, t3 = t2 * t;
    const Eigen::Matrix3d spread{ { t3 * t2 / 20, t2 * t2 / 8, t3 / 6 },
                                  { t2 * t2 / 8, t3 / 3, t2 / 2 },
                                  { t3 / 6, t2 / 2, t } };
    for (int k = 0; k < size(); k++) {
        d_each[k].expected += lasting_rate(k) * t;
        transform(k, transition(k, t));
        d_covariance.block<3, 3>(3 * k, 3 * k) += d_each[k].process_noise * spread;
        limit(k);
    }
}

complex gains::value(int k, double time) const
{
    return (transition(k, time).row(0) * d_mean.segment<3>(3 * k)).value();
}

complex gains::velocity(int k, double time) const
{
    return (transition(k, time).row(1) * d_mean.segment<3>(3 * k)).value();
}

double gains::velocity_variance(int k) const
{
    return d_covariance(3 * k + 1, 3 * k + 1).real();
}

complex gains::acceleration(int k) const
{
    return J * doppler(k) * d_mean[3 * k + 1] + d_mean[3 * k + 2];
}

double gains::acceleration_variance(const Eigen::RowVectorXcd& weights) const
{
    Eigen::RowVectorXcd row(3 * size());
    for (int k = 0; k < size(); k++)
        row.segment<3>(3 * k) << 0, weights[k] * J * doppler(k), weights[k];
    return (row * d_covariance * row.adjoint()).value().real();
}

double gains::expected_error(const MatrixXcd& information) const
{
    const auto values = Eigen::seqN(0, size(), 3);
    return d_covariance(values, values)
        .cwiseProduct(information.transpose())
        .sum()
        .real();
}

void gains::admit(const MatrixXcd& information, const VectorXcd& gradient)
{
    MatrixXcd loaded = information;
    loaded.diagonal() = loaded.diagonal().array() * (1 + 1e-3) + 1e-30;
    const double nats = gradient.dot(loaded.ldlt().solve(gradient)).real(),
                 expected = expected_error(information);
    if (expected > 0 && excess_nats(nats / (size() + expected), size()) > SIGNIFICANT)
        d_covariance *= (nats - size()) / expected;
}

VectorXcd
gains::update(const MatrixXcd& information, const VectorXcd& gradient, double time)
{
    const int n = size();
    d_interval += (std::max<double>(d_unseen, SHORTEST_FRAME) - d_interval) / 4,
        d_unseen = 0;
    // Each measurement sees only its own gain, so the products go block by block.
    Eigen::MatrixX3cd seen(n, 3);
    MatrixXcd cross(3 * n, n), before(n, n);
    for (int k = 0; k < n; k++) {
        seen.row(k) = transition(k, time).row(0);
        cross.col(k) =
            d_covariance.middleCols<3>(3 * k).lazyProduct(seen.row(k).adjoint());
    }
    for (int k = 0; k < n; k++)
        before.row(k) = seen.row(k).lazyProduct(cross.middleRows<3>(3 * k));
    MatrixXcd loaded = information;
    loaded.diagonal() *= 1 + 1e-5; // it was summed in single precision

    const auto factors = (MatrixXcd::Identity(n, n) + loaded * before).partialPivLu();
    const VectorXcd weighted = factors.solve(gradient), step = cross * weighted;
    if (!step.allFinite())
        return VectorXcd::Zero(n);
    d_mean += step;
    // Rounding leaves a part that is not Hermitian, which the updates would blow up.
    const MatrixXcd precision = factors.solve(loaded);
    const MatrixXcd gain = cross * ((precision + precision.adjoint()) / 2);
    d_covariance.triangularView<Eigen::Lower>() -= gain * cross.adjoint();
    d_covariance.triangularView<Eigen::StrictlyUpper>() = d_covariance.adjoint();
    d_covariance.diagonal().imag().setZero();

    const VectorXcd moved = before * weighted;
    for (int k = 0; k < n; k++) {
        const auto row = seen.row(k);
        const auto after = row * d_covariance.block<3, 3>(3 * k, 3 * k) * row.adjoint();
        if (d_each[k].type != kind::echo)
            d_each[k].expected = d_mean[3 * k];
        if (before(k, k).real() > 0)
            adapt(k, moved[k], before(k, k).real(), std::abs(after.value()));
    }
    return moved;
}

// Steps that keep one direction mean that the filter lags, and steps that undo each other
// that it follows noise. This is the gradient of the likelihood in the process noise.
void gains::adapt(int k, complex step, double before, double after)
{
    motion& m = d_each[k];
    const double share = std::clamp(1 - after / before, 1e-12, 1.0);
    complex innovation = step / std::sqrt(share * before);
    m.dispersion += (std::norm(innovation) - m.dispersion) * share / 8;
    innovation /= std::sqrt(std::max(m.dispersion, LEAST_DISPERSION));
    const double lag =
        ADAPTATION * std::sqrt(share) * (innovation * std::conj(m.trend)).real();
    m.trend = (1 - share) * m.trend + std::sqrt(share * (2 - share)) * innovation;
    const double acceleration = std::abs(d_covariance(3 * k + 2, 3 * k + 2));
    m.process_noise =
        std::min(std::max(m.process_noise * std::exp(std::clamp(lag, -1.0, 1.0)),
                          LEAST_NOISE * acceleration * share / d_interval),
                 MOST_NOISE * after / std::pow(std::max(d_interval, d_quickest), 5));
    if (m.type == kind::echo)
        follow_doppler(k, share);
}

// The acceleration keeps its value, and only its split between jω·v and c changes.
void gains::follow_doppler(int k, double share)
{
    motion& m = d_each[k];
    const complex v = d_mean[3 * k + 1];
    // Each update counts by how sure its velocity is, and not by how large. Otherwise one
    // wild guess after a pause would outweigh a hundred good ones.
    const double doubt = 4 * velocity_variance(k), scale = std::norm(v) + doubt + 1e-300;
    m.turning += ((acceleration(k) * std::conj(v)).imag() / scale - m.turning) * share *
                 DOPPLER_GAIN;
    m.speed +=
        ((std::norm(v) + AT_REST * doubt) / scale - m.speed) * share * DOPPLER_GAIN;
    const double fastest = FASTEST_TURN / d_interval;
    const double doppler = std::clamp(m.turning / (m.speed + 1e-300), -fastest, fastest);
    Matrix3cd split = Matrix3cd::Identity();
    split(2, 1) = J * (m.doppler - doppler);
    transform(k, split);
    m.doppler = doppler;
}

} // namespace gr::fdsic::kernel
