// Follows a drifting complex number with no step size to tune.
//
// Several Kalman filters, each with its own process noise, see the same measurements. The
// one that has lately predicted them best is believed. A remote signal only adds noise to
// the measurements, which no filter can predict, so it makes the bank slower, not faster.
#pragma once

#include <algorithm>
#include <complex>
#include <vector>

namespace gr::fdsic::kernel {

// Variances added at each step: to the value, and to its slope.
struct process_noise {
    double walk, acceleration;
};

class drift_bank
{
public:
    using complex = std::complex<double>;

    // The first model is that the value is known to be zero, and the others must prove
    // that it is not. `memory` is the number of measurements over which they are
    // compared.
    drift_bank(const std::vector<process_noise>& models,
               double value_variance,
               double slope_variance,
               double memory)
        : d_keep(1 - 1 / memory)
    {
        for (const process_noise& model : models)
            d_filters.push_back(
                { model, { 0, 0, value_variance, 0, slope_variance }, 0 });
        d_filters[0].belief = {};
    }

    complex value() const { return d_filters[d_best].belief.value; }
    complex slope() const { return d_filters[d_best].belief.slope; }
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

    // The slope is about this much more than was believed.
    void jump_slope(complex by)
    {
        const complex now = slope() + by;
        for (filter& f : d_filters)
            f.belief.slope = now, f.belief.p11 += std::norm(by);
    }

    void advance(double steps)
    {
        for (filter& f : d_filters) {
            estimate& b = f.belief;
            b.value += steps * b.slope;
            const double added = f.model.acceleration * steps;
            b.p00 +=
                steps * (2 * b.p01 + steps * (b.p11 + added * (1.0 / 3)) + f.model.walk);
            b.p01 += steps * (b.p11 + added / 2);
            b.p11 += added;
        }
    }

    void measure(complex measured, double variance)
    {
        const estimate& believed = d_filters[d_best].belief;
        const double surprise = std::norm(measured - believed.value) / variance;
        const double expected = excess() * (1 + believed.p00 / variance);
        // A jump is not drift: it moves the value and leaves the slope and the scores.
        const bool jumped = surprise > JUMP * expected;
        const double weight =
            jumped ? 0 : 1 / (variance * std::max(excess(), expected / 4));
        d_excess += (std::min(surprise, 4 * excess()) - d_excess) / 64;

        for (filter& f : d_filters) {
            estimate& b = f.belief;
            const complex innovation = measured - b.value;
            f.score = d_keep * f.score + weight * std::norm(innovation);
            if (jumped)
                b.p00 += surprise * variance;
            const double inverse = 1 / (b.p00 + variance);
            const double value_gain = b.p00 * inverse, slope_gain = b.p01 * inverse;
            b.value += value_gain * innovation;
            b.slope += slope_gain * innovation;
            b.p11 = std::max(b.p11 - slope_gain * b.p01, 0.0);
            b.p00 = value_gain * variance;
            b.p01 = slope_gain * variance;
        }
        choose();
    }

private:
    static constexpr double JUMP = 30;
    static constexpr double HOPELESS = 24;   // nats behind the best
    static constexpr double DRIFT_ODDS = 10; // nats by which drift must be proved

    struct estimate {
        complex value, slope;
        double p00, p01, p11; // their covariance
    };
    struct filter {
        process_noise model;
        estimate belief;
        double score;
    };

    // A filter that has lost the signal restarts from the best, so it can win again soon.
    void choose()
    {
        const auto merit = [this](size_t i) {
            return d_filters[i].score + (i ? DRIFT_ODDS : 0);
        };
        for (size_t i = 0; i < d_filters.size(); i++)
            if (merit(i) < merit(d_best))
                d_best = i;
        const filter& best = d_filters[d_best];
        for (size_t i = 1; i < d_filters.size(); i++) {
            if (filter& f = d_filters[i]; f.score > best.score + HOPELESS) {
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
