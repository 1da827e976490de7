// Arithmetic on whole spectra, or on a run of their bins.
#pragma once

#include "kernel/frame.h"
#include "kernel/vectorised.h"
#include <Eigen/Core>

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "Eigen 3.4 or later is needed");

namespace gr::fdsic::kernel {

struct bin_range {
    int first = 0, end = BINS;
};

// out = a·b
inline void
multiply(spectrum& out, const spectrum& a, const spectrum& b, bin_range r = {})
{
    each_pack(r.first, r.end, [o = out.data(), x = a.data(), y = b.data()](int i) {
        (pack::at(x, i) * pack::at(y, i)).put(o, i);
    });
}

// out += factor·a·b
inline void add_product(
    spectrum& out, const spectrum& a, const spectrum& b, float factor, bin_range r = {})
{
    each_pack(r.first, r.end, [=, o = out.data(), x = a.data(), y = b.data()](int i) {
        (pack::at(o, i) + pack::at(x, i) * pack::at(y, i) * factor).put(o, i);
    });
}

// out += factor·conj(a)·b
inline void add_cross(
    spectrum& out, const spectrum& a, const spectrum& b, float factor, bin_range r = {})
{
    each_pack(r.first, r.end, [=, o = out.data(), x = a.data(), y = b.data()](int i) {
        (pack::at(o, i) + pack::at(y, i).times_conj(pack::at(x, i)) * factor).put(o, i);
    });
}

// out += factor·a
inline void add_scaled(spectrum& out, const spectrum& a, complex factor, bin_range r = {})
{
    each_pack(r.first, r.end, [o = out.data(), x = a.data(), f = sample(factor)](int i) {
        (pack::at(o, i) + pack::at(x, i) * pack::all(f)).put(o, i);
    });
}

// bins *= common·factors[band]
void scale_bands(spectrum& bins,
                 const per_band<float>& factors,
                 complex common = 1,
                 bin_range r = {});

// The response of a delay, times `gain`. Its imaginary part tilts the band, out to
// `reach` radians a sample on each side.
void fill_delay(spectrum& out, complex samples, complex gain = 1, double reach = M_PI);

// From a response, how it changes for each sample of delay.
void differentiate(spectrum& bins);

// The response of taps that begin at `first_lag`.
void to_response(const Eigen::VectorXcd& taps, int first_lag, spectrum& out);

// Whitens the signals against a gain of unit variance on `direction`, in each band.
void project_out(const spectrum& direction, const std::vector<sample*>& signals);

// Σ conj(signals[i])·signals[k] over the bins, for every pair.
Eigen::MatrixXcd gram(const std::vector<const sample*>& signals);

} // namespace gr::fdsic::kernel
