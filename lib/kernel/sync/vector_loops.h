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
void real_fir(const sample* in, const float* taps, int length, sample* out, int count);

} // namespace gr::fdsic::kernel
