// What moves every path alike: a frequency offset and an offset between the sample
// clocks.
//
// Followed once, each costs less noise than followed in every tap, and it holds in the
// bands that tx leaves faint. The moving echoes notice it first, and hand it over.
#pragma once

#include "kernel/tile_fit.h"
#include "kernel/track/moving_echoes.h"

namespace gr::fdsic::kernel {

class common_motion
{
public:
    explicit common_motion(int frame) : d_frame(frame) {}

    // At the frame's first sample, in rx's units. Zero until the tracker has started.
    std::complex<double> gain;
    double turn() const { return d_turn; }   // radians a sample
    double slide() const { return d_slide; } // samples of delay a frame

    // Delays a response by what has built up, and adds the slide to its slope.
    void delay(spectrum& response, spectrum* slope) const;
    // That delay's spectrum, or null while there is none.
    const sample* delay_response() const
    {
        return d_slide != 0 ? d_response.data() : nullptr;
    }

    // An offset that turns the phase much within one frame is beyond the moving echoes.
    void watch_tiles(const frame_fit& fit, bool narrow, int count);
    // `taps` holds each input's whole channel.
    void take_over(const std::vector<tap_array>& taps,
                   std::vector<moving_echoes>& moving,
                   const tx_spectrum& bands);
    // Returns the whole samples by which the taps must now move earlier.
    int advance(double samples);

private:
    float common_turn(const std::vector<tap_array>& taps,
                      const std::vector<moving_echoes>& moving) const;
    float common_slide(const std::vector<tap_array>& taps,
                       const std::vector<moving_echoes>& moving,
                       const tx_spectrum& bands);

    int d_frame;
    double d_turn = 0, d_pending_turn = 0, d_last_radians = 0;
    double d_slide = 0, d_delay = 0;
    spectrum d_response = spectrum(BINS, 1);

    std::vector<tap_array>
        d_derivatives; // the change of the taps for a sample more delay
    tap_transform d_transform;
    spectrum d_channel = spectrum(BINS), d_velocity = spectrum(BINS);
};

} // namespace gr::fdsic::kernel
