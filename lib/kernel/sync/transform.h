// Padded FFTs, and the cross-correlation built on them.
#pragma once

#include "kernel/fft.h"

namespace gr::fdsic::kernel {

int transform_size(int at_least);

// Of `count` samples, padded with zeros.
spectrum forward_fft(const sample* samples, int count, int size);
// Without the division by the size.
spectrum inverse_fft(const spectrum& bins);

// result[k] = Σ signal[k + n]·conj(pattern[n]), with indices that wrap around.
spectrum cross_correlate(const spectrum& signal, const spectrum& pattern);

} // namespace gr::fdsic::kernel
