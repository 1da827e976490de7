// FFTs whose sizes are powers of two.
#pragma once

#include "kernel/simd.h"
#include <volk/volk_alloc.hh>

namespace gr::fdsic::kernel {

using spectrum = volk::vector<sample>;
using precise_spectrum = volk::vector<std::complex<double>>;

// `out` is another vector of the same size. No inverse divides by that size.
void forward_fft(const spectrum& in, spectrum& out);
void inverse_fft(const spectrum& in, spectrum& out);
void inverse_fft(const precise_spectrum& in, precise_spectrum& out);

} // namespace gr::fdsic::kernel
