// The geometry of a frame: the samples between two predictions.
//
// Each signal has a buffer of BINS samples that ends AFTER samples past the frame, so a
// shorter frame has more history before it.
//
//   index:  0             END − count                        END                BINS
//   tx:     | late echoes | under the frame's rx samples     | early echoes     |
#pragma once

#include "kernel/fft.h"
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace gr::fdsic::kernel {

constexpr int BINS = 4096;
constexpr int FRAME = 3072; // at most
// An echo at 64 samples early or 512 late keeps 32 taps for its fraction of a sample.
constexpr int EARLY_TAPS = 96, TAPS = 640, LATE_TAPS = TAPS - EARLY_TAPS;
// On each side, for the amplifier's filters and for a delay that slides.
constexpr int SLACK = 192;
constexpr int BEFORE = LATE_TAPS + SLACK, AFTER = EARLY_TAPS + SLACK;
constexpr int END = BINS - AFTER;
static_assert(BEFORE + FRAME == END);

// The bins of a band share one estimate of the noise.
constexpr int BAND_BINS = 32, BANDS = BINS / BAND_BINS;
template <typename T>
using per_band = std::array<T, BANDS>;

// A shorter frame is cancelled, but not learnt from.
constexpr int SHORTEST_FRAME = 256;
// Of the sample rate. A remote signal this narrow can be predicted from tile to tile.
constexpr float NARROW = 1.0f / 32;
constexpr int MAX_CHANNELS = 8;
using channel_pointers = std::array<const sample*, MAX_CHANNELS>;
using complex = std::complex<double>;

// At low rates frames are shortened to about 0.25 ms, so that echoes move little in one.
inline int frame_length(double rate_hz)
{
    const double units = std::round(0.25e-3 * rate_hz / SHORTEST_FRAME);
    return SHORTEST_FRAME * int(std::clamp<double>(units, 1, FRAME / SHORTEST_FRAME));
}

// The place of a lag, of either sign, in the input or output of an FFT.
constexpr int bin_of(int lag) { return (lag + BINS) % BINS; }

// The frequency of a bin, in radians a sample from −π to π.
constexpr float radians_of(int bin)
{
    return float(2 * M_PI / BINS) * (bin < BINS / 2 ? bin : bin - BINS);
}

// Moves a buffer on by `count` samples, and returns the place for the new ones.
inline sample* roll(spectrum& buffer, int count)
{
    return std::copy(buffer.data() + count, buffer.data() + buffer.size(), buffer.data());
}

} // namespace gr::fdsic::kernel
