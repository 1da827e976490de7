// The geometry of a frame: the samples between two updates of the tracker.
//
//   bin:   0      TAPER          BEFORE              BEFORE + count         + AFTER
//   tx:    | rise | late echoes  | under the frame's rx samples | early echoes | fall |
#pragma once

#include "kernel/fft.h"
#include <algorithm>
#include <cmath>

namespace gr::fdsic::kernel {

constexpr int BINS = 4096;
constexpr int FRAME = 3072; // at most
// An echo at 64 samples early or 512 late keeps 32 taps for its fraction of a sample.
constexpr int EARLY_TAPS = 96, TAPS = 640;
constexpr int TAPER = 192;
constexpr int BEFORE = TAPER + TAPS - EARLY_TAPS, AFTER = EARLY_TAPS + TAPER;
static_assert(BEFORE + FRAME + AFTER == BINS);

// Levels, weights and decisions are shared by the bins of a band.
constexpr int BAND_BINS = 32, BANDS = BINS / BAND_BINS;
template <typename T>
using per_band = std::array<T, BANDS>;

// A shorter frame is cancelled, but not learnt from.
constexpr int SHORTEST_FRAME = 256;
// Of the sample rate. A remote signal this narrow can be predicted from tile to tile.
constexpr float NARROW = 1.0f / 32;
constexpr int MAX_CHANNELS = 8;
using channel_pointers = std::array<const sample*, MAX_CHANNELS>;

// At low rates frames are shortened to about 0.5 ms, so that echoes move little in one.
inline int frame_length(double rate_hz)
{
    const double units = std::round(0.5e-3 * rate_hz / SHORTEST_FRAME);
    return SHORTEST_FRAME * int(std::clamp<double>(units, 1, FRAME / SHORTEST_FRAME));
}

// A Tukey window over [first, first + length), and zero elsewhere. Without one, a strong
// band would leak into the faint ones.
struct taper {
    volk::vector<float> weight = volk::vector<float>(BINS);
    int length = 0;
    float energy = 0;

    void shape(int first, int samples, int edge)
    {
        if (samples == length)
            return;
        length = samples, energy = samples - 1.25f * edge;
        std::fill(weight.begin(), weight.end(), 0);
        std::fill_n(&weight[first], samples, 1);
        for (int i = 0; i < edge; i++)
            weight[first + i] = weight[first + samples - 1 - i] =
                0.5 - 0.5 * std::cos(M_PI * (i + 0.5) / edge);
    }
    void shape_for_tx(int count) { shape(0, BEFORE + count + AFTER, TAPER); }
    void shape_for_rx(int count) { shape(BEFORE, count, count / 24); }
};

// The place of a tap, counted from the earliest, in the input or output of an FFT.
constexpr int bin_of_tap(int tap) { return (tap - EARLY_TAPS + BINS) % BINS; }

} // namespace gr::fdsic::kernel
