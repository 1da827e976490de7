// Follows a drifting quantity with no step size to tune.
//
// Several Kalman filters, each assuming its own pace of drift, see the same measurements.
// The one that has lately predicted them best is believed. A remote signal only adds
// noise to the measurements, which no filter can predict, so it makes the bank slower,
// not faster.
#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <vector>

namespace gr::fdsic::kernel {

// Variances added at each step: to the value, and to its slope.
struct pace {
    double walk, acceleration;
};

template <size_t N>
class drift_bank
{
public:
    using state = std::array<std::complex<double>, N>;

    // `memory` is the number of measurements over which the filters are compared.
    drift_bank(const std::vector<pace>& paces,
               double value_variance,
               double slope_variance,
               double memory)
        : d_keep(1 - 1 / memory)
    {
        for (const pace& p : paces)
            d_filters.push_back({ p, { {}, {}, value_variance, 0, slope_variance }, 0 });
    }

    const state& value() const { return d_filters[d_best].belief.value; }
    const state& slope() const { return d_filters[d_best].belief.slope; }
    double slope_variance() const { return d_filters[d_best].belief.p11; }
    double variance() const { return d_filters[d_best].belief.p00 * excess(); }
    // How much larger the errors run than their stated variance; at least 1.
    double excess() const { return std::max(d_excess, 1.0); }

    // Lets the caller impose what it knows: change(value, slope) is run on each filter.
    template <typename Change>
    void constrain(Change change)
    {
        for (filter& f : d_filters)
            change(f.belief.value, f.belief.slope);
    }

    void doubt(double variance)
    {
        for (filter& f : d_filters)
            f.belief.p00 += variance;
    }

    void advance(double steps)
    {
        for (filter& f : d_filters) {
            estimate& b = f.belief;
            for (size_t i = 0; i < N; i++)
                b.value[i] += steps * b.slope[i];
            const double added = f.assumed.acceleration * steps;
            b.p00 += steps *
                     (2 * b.p01 + steps * (b.p11 + added * (1.0 / 3)) + f.assumed.walk);
            b.p01 += steps * (b.p11 + added / 2);
            b.p11 += added;
        }
    }

    // distance(error) is the error's negative log-likelihood under the measurement noise.
    template <typename Distance>
    void measure(const state& measured, double variance, Distance distance)
    {
        const estimate& believed = d_filters[d_best].belief;
        const double surprise = distance(difference(measured, believed.value)) / N;
        const double expected = excess() * (1 + believed.p00 / variance);
        // A jump is not drift: it moves the value and leaves the slope and the scores.
        const bool jumped = surprise > JUMP * expected;
        const double weight = jumped ? 0 : 1 / std::max(excess(), expected / 4);
        d_excess += (std::min(surprise, 4 * excess()) - d_excess) / 64;

        for (filter& f : d_filters) {
            estimate& b = f.belief;
            const state error = difference(measured, b.value);
            f.score = d_keep * f.score + weight * distance(error);
            if (jumped)
                b.p00 += surprise * variance;
            const double inverse = 1 / (b.p00 + variance);
            const double value_gain = b.p00 * inverse, slope_gain = b.p01 * inverse;
            for (size_t i = 0; i < N; i++) {
                b.value[i] += value_gain * error[i];
                b.slope[i] += slope_gain * error[i];
            }
            b.p11 = std::max(b.p11 - slope_gain * b.p01, 0.0);
            b.p00 = value_gain * variance;
            b.p01 = slope_gain * variance;
        }
        choose();
    }

private:
    static constexpr double JUMP = 30;
    static constexpr double HOPELESS = 24; // nats behind the best

    struct estimate {
        state value, slope;
        double p00, p01, p11; // their covariance
    };
    struct filter {
        pace assumed;
        estimate belief;
        double score;
    };

    static state difference(const state& a, const state& b)
    {
        state result;
        for (size_t i = 0; i < N; i++)
            result[i] = a[i] - b[i];
        return result;
    }

    // A filter that has lost the signal restarts from the best, so it can win again soon.
    void choose()
    {
        for (size_t i = 0; i < d_filters.size(); i++)
            if (d_filters[i].score < d_filters[d_best].score)
                d_best = i;
        const filter& best = d_filters[d_best];
        for (filter& f : d_filters) {
            if (f.score > best.score + HOPELESS) {
                f.belief = best.belief;
                f.score = best.score + HOPELESS / 2;
            }
        }
    }

    std::vector<filter> d_filters;
    size_t d_best = 0;
    double d_keep;
    double d_excess = 1;
};

} // namespace gr::fdsic::kernel
