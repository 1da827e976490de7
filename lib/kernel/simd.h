// The vector loops of the sample path, dispatched at run time. All work on one tile.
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

constexpr int TILE = 512;
constexpr int MARGIN = 48; // tx samples that are read on each side of a tile
constexpr int SPAN = MARGIN + TILE + MARGIN;
constexpr int MAX_LAG = 32;
constexpr int LAGS = 2 * MAX_LAG + 1;

// The branch signals, in the order of fdsic_core/filters/shape.py.
constexpr int LINEAR = 0, IMAGE = 1, AMPLITUDE = 2, HALF_AMPLITUDE = 6, MEMORY = 10;
constexpr int BRANCHES = 14;

// Half of the filter that interpolates half a sample, as in fdsic_core.
constexpr float HALF_SAMPLE[] = { 0.629f, -0.1902f, 0.0933f, -0.0482f, 0.023f, -0.009f };

struct tap {
    int lag;
    sample weight;
};

// One FIR filter, over a weighted sum of the branch signals.
struct fir {
    std::array<sample, BRANCHES> mix{};
    std::vector<tap> taps;

    bool uses(int first, int count) const
    {
        for (int i = first; i < first + count; i++)
            if (mix[i] != sample{})
                return true;
        return false;
    }
};

// Real and imaginary parts apart. The tile's first sample is at index MARGIN.
struct planes {
    alignas(64) float re[SPAN];
    alignas(64) float im[SPAN];
};

struct workspace {
    planes x;          // tx at unit power
    planes half;       // x half a sample later
    planes prediction; // without DC
    planes scratch;    // a FIR's input
    alignas(64) float u[SPAN];
    alignas(64) float half_u[SPAN];
};

// x = scale·(tx + image·conj(tx))
struct tx_front {
    float scale;
    sample image;
};

// Fills w.x and w.prediction from SPAN samples of tx. With `onto`, adds to the latter.
void predict(const sample* tx,
             const tx_front& front,
             const std::vector<tap>& linear,
             const std::vector<fir>& nonlinear,
             bool onto,
             workspace& w);

// Runs `rounds` rounds of independent multiply-adds, and returns how many it did.
double multiply_adds(long rounds);

// The instruction sets that this build and this processor share, the one in use first.
std::vector<std::string> simd_targets();
// The width of that one's vectors.
extern int vector_bits;
// Limits the process to one of them; "" restores the choice. Not while a flowgraph runs.
void use_simd_target(const std::string& name);

} // namespace gr::fdsic::kernel
