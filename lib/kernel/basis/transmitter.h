// All that is formed from one tx stream once a frame, and shared by the receivers.
//
// What is sent has two branches. The main one is the whole signal. Near half the sample
// rate a receiver also lets distortion alias, through a response of its own, so the edge
// branch holds the second sampling phase there.
#pragma once

#include "kernel/basis/amplifier.h"
#include "kernel/basis/repetition.h"
#include "kernel/basis/tx_level.h"
#include "kernel/spectra.h"
#include <memory>

namespace gr::fdsic::kernel {

// Branch 2a is the main one of transmitter a, and 2a + 1 its edge.
constexpr int BRANCHES_PER_TX = 2;
constexpr bin_range EDGE_BINS{ BINS / 2 - 384, BINS / 2 + 384 };
constexpr bool is_edge(int branch) { return branch % BRANCHES_PER_TX; }
constexpr bin_range bins_of(int branch)
{
    return is_edge(branch) ? EDGE_BINS : bin_range{};
}
using branch_spectra = std::array<spectrum, BRANCHES_PER_TX>;

// The responses that take the second phase into each branch.
const branch_spectra& half_sample_responses();

// Weights for the rx samples at indices from END − count to END.
struct time_window {
    aligned_vector<float> weight = aligned_vector<float>(BINS);
    int count = 0;

    int first() const { return END - count; }
};

class transmitter
{
public:
    // tx comes already turned by `offset`, in radians a sample, from its own mixer's
    // tuning.
    explicit transmitter(double offset = 0)
        : d_image{ 0, 0, 2 * offset }, d_tuning(d_image)
    {
    }

    // Call on every frame. `tx` begins BEFORE samples ahead of it, and may hold NaN.
    // Returns true if the scale has been chosen anew.
    bool take(const sample* tx, int count, bool may_rescale);
    // Forms the frame's spectra. `bandwidth` is tx's independent samples for each sample.
    void send(float bandwidth);
    void skip(double samples);
    void set_amplifier(const amplifier_curve& curve, const iq_image& image);

    // Turns tx by this much more from now on, to follow another station's oscillator.
    void retune(double turn);

    // Becomes `from` under a slow random gain, which differs with `variant`, at this peak
    // power in unit powers.
    void vary(const transmitter& from, float peak, double variant);

    // The buffer of tx as given, with zeros for NaN.
    const sample* samples() const { return d_now.tx.data(); }
    // An edge branch holds values only in EDGE_BINS.
    const branch_spectra& sent() const { return d_sent; }
    const iq_image& image() const { return d_image; }
    // As it would turn if tx were not moved in frequency.
    iq_image mixer_image() const
    {
        return { d_image.gain,
                 d_image.phase - d_tuning.phase,
                 d_image.turn - d_tuning.turn };
    }
    const tx_level& level() const { return d_level; }
    const repetition& repeats() const { return d_repetition; }
    repetition& repeats() { return d_repetition; }
    // From tx as given to what is sent, on average.
    complex gain() const { return d_curve.linear * double(d_level.scale()); }
    // What `retune` has multiplied tx by.
    const iq_image& carrier() const { return d_carrier; }
    // False in a gap between bursts.
    bool is_active() const { return d_power > 1e-4 * d_level.unit_power(); }
    // A line at DC holds a part of its power.
    bool has_dc() const;
    // Over `count` samples from an index, in unit powers.
    float energy_at(int first, int count) const;
    // Over the last `count` samples, or over the frame.
    float peak(int count) const;
    float peak() const { return peak(d_count); }

    // The new part is all of tx, unless tx repeats in part.
    bool is_partly_repeated() const { return d_repeated; }
    // Its spectra, as an echo `lag` samples late shows it under the window.
    void new_part(const time_window& window, int lag, branch_spectra& out) const;
    // The same of each amplifier term and then of the image, as samples.
    void new_terms(const time_window& window, int lag, spectrum* out) const;
    // Its spectra with no window, to predict from.
    void new_part(branch_spectra& out) const;
    // Of tx itself, under the frame's rx samples.
    void new_samples(sample* out) const;
    // The share that is new, of some of those samples.
    float new_share(int first, int count) const;

private:
    struct chain {
        spectrum tx = spectrum(BINS), whole = spectrum(BINS), half = spectrum(BINS);
    };

    sample difference_gain(int first, int count) const;
    void amplify(chain& signals, int fresh) const;
    void mix(int first, const iq_image& carrier);

    tx_level d_level;
    repetition d_repetition;
    amplifier_curve d_curve;
    iq_image d_image;
    iq_image d_tuning;  // the part of its turn that moving tx in frequency gives
    iq_image d_carrier; // the part of that move which is made here
    chain d_now, d_earlier;
    branch_spectra d_sent{ spectrum(BINS), spectrum(BINS) };
    int d_count = 0, d_fresh = 0; // the frame's samples, and those new to the buffer
    float d_power = 0;
    bool d_repeated = false, d_rescaled = false;
};

using transmitters = std::vector<transmitter>;

// Where each lies under the last `count` samples of the frame.
inline channel_pointers samples_of(const transmitters& tx, int count)
{
    channel_pointers samples{};
    std::transform(tx.begin(), tx.end(), samples.begin(), [=](auto& t) {
        return t.samples() + END - count;
    });
    return samples;
}

inline bool any_repeats(const transmitters& tx)
{
    return std::any_of(
        tx.begin(), tx.end(), [](auto& t) { return t.is_partly_repeated(); });
}

inline int longest_chirp(const transmitters& tx)
{
    int longest = 0;
    for (const transmitter& t : tx)
        longest = std::max(longest, t.repeats().chirp_length());
    return longest;
}

} // namespace gr::fdsic::kernel
