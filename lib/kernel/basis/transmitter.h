// All that is formed from one tx stream once a frame, and shared by the receivers.
#pragma once

#include "kernel/basis/repetition.h"
#include "kernel/basis/sent_signal.h"
#include "kernel/basis/tx_level.h"
#include <memory>

namespace gr::fdsic::kernel {

class look_ahead;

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
    void send(float bandwidth, look_ahead* ahead = nullptr);
    // Replaces some samples of the buffer, from index `first`.
    void rewrite(const sample* tx, int first, int count);
    void skip(double samples);
    void set_amplifier(const amplifier_curve& curve, const iq_image& image);

    // Turns tx by this much more from now on, to follow another station's oscillator.
    void retune(double turn);

    // Becomes `from` under a slow random gain, which differs with `variant`, at this peak
    // power in unit powers.
    void vary(const transmitter& from, float peak, double variant);

    // The buffer of tx as given, with zeros for NaN.
    const sample* samples() const { return d_now.tx.data(); }
    const branch_spectra& sent() const { return d_now.branches; }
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
    amplifier_setting setting() const { return { d_level.scale(), d_image, d_curve }; }
    sample difference_gain(int first, int count) const;
    void mix(int first, int count, const iq_image& carrier);

    tx_level d_level;
    repetition d_repetition;
    amplifier_curve d_curve;
    iq_image d_image;
    iq_image d_tuning;  // the part of its turn that moving tx in frequency gives
    iq_image d_carrier; // the part of that move which is made here
    sent_signal d_now, d_earlier;
    int d_count = 0, d_fresh = 0; // the frame's samples, and those new to the buffer
    int d_unamplified = 0;
    float d_power = 0;
    bool d_repeated = false, d_rewritten = false;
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
