// The vector loops that alignment needs, dispatched at run time.
#pragma once

#include "kernel/simd.h"

namespace gr::fdsic::kernel {

// Sums over a stretch of two signals, x and y.
struct moments {
    double count = 0, xx = 0, yy = 0;
    std::complex<double> x, y, yx; // yx is Σ y·conj(x)
};

moments sum_moments(const sample* x, const sample* y, int count);

// out[n] = Σ taps[k]·in[n + k]
constexpr int FIR_TAPS = 65;
using fir_taps = std::array<float, FIR_TAPS>;
void real_fir(const sample* in, const fir_taps& taps, sample* out, int count);

// The same with complex taps.
using complex_taps = std::array<sample, FIR_TAPS>;
void complex_fir(const sample* in, const sample* taps, sample* out, int count);

// out[n] += gain·in[n] + image·conj(in[n])
void add_rotated(const sample* in, sample gain, sample image, sample* out, int count);

} // namespace gr::fdsic::kernel
