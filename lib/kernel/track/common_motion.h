// What moves every path alike: a frequency offset and an offset between the sample
// clocks.
//
// Followed once, each costs less noise than followed in every tap, and it holds in the
// bands that tx leaves faint. The moving echoes notice it first, and hand it over.
#pragma once

#include "kernel/gain_run.h"
#include "kernel/track/moving_echoes.h"
#include "kernel/track/predicted_frame.h"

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

    // An offset that shows within one frame is taken at once, ahead of the moving echoes.
    void
    watch_tiles(const predicted_frame& f, const frame_fit& fit, const tx_spectrum& bands);
    // `taps` holds each input's whole channel.
    void take_over(const std::vector<tap_array>& taps,
                   std::vector<moving_echoes>& moving,
                   const tx_spectrum& bands,
                   const per_band<float>& sounded);
    // Returns the whole samples by which the taps must now move earlier.
    int advance(double samples);

private:
    double turn_in(const predicted_frame& f,
                   const frame_fit& fit,
                   const sample* novel,
                   double bandwidth);
    float common_turn(const std::vector<tap_array>& taps,
                      const std::vector<moving_echoes>& moving,
                      const per_band<float>& sounded);
    float common_slide(const std::vector<tap_array>& taps,
                       const std::vector<moving_echoes>& moving,
                       const tx_spectrum& bands);

    int d_frame;
    gain_run d_run;
    double d_turn = 0, d_pending_turn = 0;
    struct {
        int frames = 0;
        double sum = 0, squares = 0;
    } d_turns; // that the last frames' tiles showed
    double d_slide = 0, d_delay = 0;
    spectrum d_response = spectrum(BINS, 1);

    std::vector<tap_array>
        d_derivatives; // the change of the taps for a sample more delay
    tap_transform d_transform;
    spectrum d_channel = spectrum(BINS), d_velocity = spectrum(BINS);
};

} // namespace gr::fdsic::kernel
