// One frame of several signals, each through a response that changes at a steady rate.
#pragma once

#include "kernel/frame.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

class moving_convolution
{
public:
    // The share of the slopes' power that a `gentle` result gets wrong.
    static constexpr float RAMP_ERROR = 0.002;

    // `frame` is the samples over which a response changes by its slope.
    explicit moving_convolution(int frame) : d_frame(frame) {}

    // Either every input of a frame has a slope, or none has.
    void add(const spectrum& input, const spectrum& response, const spectrum* slope);
    // The sum under the frame's rx samples, times BINS, `later` frames after the one in
    // whose middle the responses held. A `gentle` one saves a transform.
    sample* finish(int count, float later, bool gentle);

private:
    static constexpr int HARMONICS = 3;

    void add_ramp(float later);

    int d_frame, d_added = 0;
    bool d_has_slope = false;
    split_array<BINS, 16> d_slope_bins;
    spectrum d_bins = spectrum(BINS), d_values = spectrum(BINS),
             d_slopes = spectrum(BINS);
};

} // namespace gr::fdsic::kernel
