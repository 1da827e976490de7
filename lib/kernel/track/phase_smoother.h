// Removes oscillator phase noise, for which the interference is a loud pilot.
//
// Phase noise moves rx only at right angles to the prediction. Noise and remote signals
// move it along the prediction just as much, so that direction shows how much is theirs.
#pragma once

#include "kernel/frame.h"
#include <tuple>

namespace gr::fdsic::kernel {

class phase_smoother
{
public:
    // `novel` is the new part of tx, or null where all of it is new.
    void measure(const sample* prediction,
                 const sample* residual,
                 const sample* novel,
                 int count);
    // Phase noise is suspected, so every frame is worth measuring.
    bool is_undecided() const { return d_undecided; }
    bool is_on() const { return d_on; }
    double rms_radians() const { return d_on ? std::sqrt(std::max(d_variance, 0.0)) : 0; }

    void remove(const sample* prediction, sample* residual, int count, double bandwidth);
    // That also took a share of the noise and the remote signal, which this makes up for.
    void restore_level(sample* residual, int count, bool narrow) const;
    // Puts back the mean phase last removed, so that the tracker still sees it.
    void restore_mean(sample* residual, int count) const;
    double mean_phase() const { return d_mean_phase; }

private:
    static constexpr int WIDTHS = 10, SCALES = 11; // in octaves

    // For the smoothed estimate θ̂ of one width.
    struct moments {
        double shared = 0;                // E[θ·θ̂]
        double part = 0, part_square = 0; // the moments of its share of the residual
        double signal = 0;                // E[θ̂²] without noise
        double noise = 0;                 // that noise, for unit noise over prediction
    };

    static double width(int index) { return 0.5 * (1 << index); }
    // The best width under this noise, with the factor for its estimate and the gain.
    std::tuple<int, double, double> choose(double noise, double bandwidth) const;
    void split(const sample* prediction, const sample* residual, int count);

    std::array<moments, WIDTHS> d_moments{};
    double d_usual_noise = 0;  // over the prediction
    double d_recent_noise = 0; // power
    double d_variance = 0, d_weight = 0;
    int d_frames = 0;
    bool d_undecided = false, d_on = false;

    spectrum d_prediction = spectrum(FRAME), d_first = spectrum(FRAME),
             d_second = spectrum(FRAME);
    // conj(prediction)·residual, and the prediction's power
    std::vector<float> d_across = std::vector<float>(FRAME), d_along = d_across,
                       d_power = d_across, d_smoothed_along = d_across;
    // Of across, along and power.
    using running_sums [[gnu::vector_size(16)]] = float;
    running_sums d_ahead[FRAME], d_behind[FRAME];
    std::array<float, FRAME / TILE> d_kept{}; // of a signal's amplitude
    float d_mean_phase = 0;
};

} // namespace gr::fdsic::kernel
