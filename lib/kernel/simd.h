// The sample's type, and the instruction set that the vector loops run in.
#pragma once

#include <array>
#include <complex>
#include <string>
#include <vector>

namespace gr::fdsic::kernel {

using sample = std::complex<float>;

// False for NaN, Inf, and values so large that a sum of their squares would overflow.
inline bool is_usable(sample s, float limit = 1e17f)
{
    return std::abs(s.real()) < limit && std::abs(s.imag()) < limit;
}

constexpr int TILE = 512;  // samples that are worked on together, within the cache
constexpr int MARGIN = 48; // tx samples that a short filter reads on each side

// The instruction sets that this build and this processor share, the one in use first.
std::vector<std::string> simd_targets();
// The width of that one's vectors.
extern int vector_bits;
// Limits the process to one of them; "" restores the choice. Not while a flowgraph runs.
void use_simd_target(const std::string& name);

// Runs `rounds` rounds of independent multiply-adds, and returns how many it did.
double multiply_adds(long rounds);

} // namespace gr::fdsic::kernel
