// All that is formed from one tx stream once a frame, and shared by the receivers.
#pragma once

#include "kernel/basis/amplifier.h"
#include "kernel/basis/repetition.h"
#include <memory>

namespace gr::fdsic::kernel {

// A digital tuning offset makes the I/Q image turn, at twice that offset.
struct iq_image {
    sample gain;
    double phase = 0,
           turn = 0; // radians at the frame's first sample, and for each sample
};

class transmitter
{
public:
    transmitter() { make_linear(); }
    void make_linear();

    // Call on every frame. `tx` begins BEFORE samples ahead of it, and may hold NaN.
    void begin(const sample* tx, int count, bool tracking);
    // Time passed. Call after each frame too.
    void advance(double samples);

    int count() const { return d_count; }
    const sample* samples() const { return d_tx; } // as given, with zeros for NaN
    const repetition& repeats() const { return d_repetition; }
    repetition& repeats() { return d_repetition; }
    bool is_narrow() const { return bandwidth < NARROW; }
    // False in a gap between bursts.
    bool is_active() const { return d_level > (audible ? 0 : 1e-4 * d_unit_power); }
    // Far louder than the scale was chosen for, so not to be learnt from.
    bool is_too_loud() const { return d_too_loud; }
    // Such frames alone show how the amplifier saturates.
    bool has_rare_peak() const { return d_has_rare_peak; }
    // An amplifier then has only one gain to show.
    bool has_constant_envelope() const;
    // True in a frame for which the scale was chosen anew: no old weight fits it.
    bool was_rescaled() const { return d_rescaled; }

    // The spectra of s and of its new part, to be filtered.
    const spectrum& sent();
    const spectrum& new_part();
    // That new part, to be correlated with a residual.
    const spectrum& novel();
    // The share of novel()'s energy that lies under the frame's rx samples.
    float share();
    // Most of tx lies beside the frame, as at the ends of a burst.
    bool is_beside_frame() { return share() * span() < 0.5f * d_count; }
    // The spectra that a unit of these weights, of image or of each edge term adds to the
    // new part under rx.
    void regressor(const amplifier_weights& unit, spectrum& out);
    void image_regressor(spectrum& out);
    void edge_regressors(bool second_phase, spectrum* out);
    // The new part of tx itself, under the frame's rx samples.
    void new_samples(sample* out) const;
    // The share that is new, of some of those samples.
    float new_share(int first, int count) const;

    // Of each phase's distortion. The channel's own response serves for the first, unless
    // tx itself reaches the band's edge: it passes one converter's filter more.
    void set_edge(const edge_weights& first, const edge_weights& second);
    amplifier_weights weights;
    iq_image image;
    float bandwidth = 1;  // independent samples for each sample
    bool held = false;    // the weights are to be kept, however loud tx becomes
    bool audible = false; // the last frame's interference stood above all else in rx

private:
    float scale() const { return d_unit_power > 0 ? 1 / std::sqrt(d_unit_power) : 0; }
    int span() const { return BEFORE + d_count + AFTER; }
    void load(sample image_gain);
    void load_earlier();
    void load_into(amplifier_input& input, const sample* tx) const;
    void
    form(const amplifier_weights& w, const taper& window, bool new_part, spectrum& out);
    void form_phases(const amplifier_weights& w,
                     const taper& window,
                     bool new_part,
                     const spectrum& back,
                     spectrum& out);

    repetition d_repetition;
    const sample* d_tx = nullptr;
    spectrum d_clean = spectrum(BINS), d_image_gain = spectrum(BINS);
    sample d_first_image;
    static constexpr float LOWEST_PEAK = 9; // times the unit power
    float d_peak_bar = LOWEST_PEAK, d_peak_rarity = 4;
    bool d_has_rare_peak = false;
    int d_count = 0;
    float d_level = 0, d_loud_frames = 0, d_unit_power = 0;
    bool d_rescaled = false, d_too_loud = false;

    amplifier_input d_input;
    std::unique_ptr<amplifier_input> d_earlier_input;
    taper d_tx_window, d_round_window, d_rx_window;
    spectrum d_back = spectrum(BINS), d_whole = spectrum(BINS), d_half = spectrum(BINS);
    spectrum d_other = spectrum(BINS), d_sum = spectrum(BINS), d_step = spectrum(BINS);
    spectrum d_sent = spectrum(BINS), d_novel = spectrum(BINS);
    spectrum d_first_edge = spectrum(BINS), d_distortion = spectrum(BINS);
    bool d_has_first_edge = false, d_has_sent = false, d_has_novel = false;
    float d_share = 0;
};

using transmitters = std::vector<std::unique_ptr<transmitter>>;

inline bool any_repeats(const transmitters& tx)
{
    return std::any_of(
        tx.begin(), tx.end(), [](auto& t) { return t->repeats().earlier(); });
}

inline channel_pointers samples_of(const transmitters& tx)
{
    channel_pointers pointers{};
    std::transform(
        tx.begin(), tx.end(), pointers.begin(), [](auto& t) { return t->samples(); });
    return pointers;
}

} // namespace gr::fdsic::kernel
