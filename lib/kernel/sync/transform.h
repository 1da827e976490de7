// FFTs whose sizes are powers of two, and the cross-correlation built on them.
#pragma once

#include "kernel/simd.h"
#include <volk/volk_alloc.hh>

namespace gr::fdsic::kernel {

using spectrum = volk::vector<sample>;

int transform_size(int at_least);

// Of `count` samples, padded with zeros.
spectrum forward_fft(const sample* samples, int count, int size);
// Without the division by the size.
spectrum inverse_fft(const spectrum& bins);

// result[k] = Σ signal[k + n]·conj(pattern[n]), with indices that wrap around.
spectrum cross_correlate(const spectrum& signal, const spectrum& pattern);

} // namespace gr::fdsic::kernel
