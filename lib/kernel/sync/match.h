// How well a multiple of one signal, x, explains another, y. DC takes no part.
#pragma once

#include "kernel/sync/vector_loops.h"

namespace gr::fdsic::kernel {

using signal = std::vector<sample>;

// Sets samples that are not finite, or too large to be summed, to zero, and limits a few
// that would outweigh all the others.
void zero_unusable(signal& samples);
// The same, and removes the mean of the others.
void centre(signal& samples);
// Without a frequency offset, in radians a sample. The middle keeps its phase.
signal turned_back(signal samples, double frequency);
double sum_of_squares(const sample* samples, int count);

// The moments of `parts` successive stretches, about the means of the whole.
std::vector<moments>
centred_parts(const sample* x, const sample* y, int count, int parts);

// How fast y turns against x, in radians a sample; 0 if by under two radians in all.
double turn_between(const sample* x, const sample* y, int count);

struct match {
    double tx_energy = 0;
    double gain = 0;      // the magnitude of the best multiple
    double deviation = 0; // that gain's standard deviation
    double coherence = 0; // the share of y's power that it explains

    bool significant() const { return gain > 3 * deviation; }
};

// The deviation comes from how the parts of the stretch differ, so it holds for a narrow
// or bursty remote signal too.
match measure_match(const sample* x, const sample* y, int count);

// Half a sample's error leaves 0.64 of the gain of a signal that fills the band.
constexpr double SAME_GAIN = 0.6, SAME_COHERENCE = 0.6;

// The interference as it was when it was last heard.
struct usual_match {
    double gain = 0, coherence = 0;

    // Judged by the gain, which a remote signal does not lower, or else by the coherence,
    // which a change of gain does not.
    bool is_in(const match& now) const;
    // Beyond doubt. A stretch that is too short or too noisy shows neither.
    bool is_missing_from(const match& now) const;
    void follow(const match& now);

    struct extent {
        int lasts = 0; // for so many samples from the first, y holds x
        int onset = 0; // the likeliest stretch of x begins here
    };
    extent extent_in(const signal& x, const signal& y) const;
};

// True if x matches only now and then, as another station's preamble does.
bool is_patchy(const sample* x, const sample* y, int count);

// True if x still matches y once `other` has explained all it can. That is false of a
// sidelobe of `other`, and of a repeat of it.
bool stands_alone(const sample* x, const sample* other, const sample* y, int count);

} // namespace gr::fdsic::kernel
