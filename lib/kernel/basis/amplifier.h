// The tracker's model of a transmitter: from tx, the signal that every echo carries.
//
//   x = tx·scale + image·conj(tx·scale),  t = 8.4·(|x| / (|x| + 2) − 0.379)
//   whole = x·p(t) + short memory terms,  half = the same with q, half a sample later
//
// An amplifier is not band-limited, and only two sampling phases together do not alias.
#pragma once

#include "kernel/frame.h"
#include "kernel/vectorised.h"
#include <functional>

namespace gr::fdsic::kernel {

constexpr int ORDERS = 7, MEMORY_TERMS = 8;
// The terms: x, then each order on the sample, each half a sample later, and the memory.
constexpr int WHOLE_TERM = 1, HALF_TERM = WHOLE_TERM + ORDERS;
constexpr int MEMORY_TERM = HALF_TERM + ORDERS, TERMS = MEMORY_TERM + MEMORY_TERMS;
using term_weights = std::array<complex, TERMS>;

// A digital tuning offset makes the I/Q image turn, at twice that offset.
struct iq_image {
    complex gain;
    double phase = 0; // radians at index END
    double turn = 0;  // radians a sample

    complex phasor(int index) const
    {
        return std::polar(1.0, phase + turn * (index - END));
    }
};

// The weights of the terms, as the sample path evaluates them.
struct amplifier_curve {
    explicit amplifier_curve(const term_weights& weights = { 1 });

    using polynomial = std::array<sample, ORDERS + 1>; // in t
    polynomial whole{}, half{};
    complex linear; // their mean gain, for a Gaussian tx
    std::array<sample, MEMORY_TERMS> memory{};
};

// The weights of the orders that come closest to this gain against amplitude, for a
// Gaussian tx.
std::array<double, ORDERS> orders_of(const std::function<double(double)>& gain);

// One tile of tx, ready to be sent through any curve.
class amplifier_input
{
public:
    static constexpr int REACH = 16; // samples that are read on each side

    // The `count` samples from index `first` of a buffer, at most TILE.
    void load(const sample* buffer, int first, int count, float scale, const iq_image&);
    void send(const amplifier_curve& curve, sample* whole, sample* half) const;
    // out += factor·window·term
    void add_term(int term, const float* window, float factor, sample* out) const;
    // The same with what a unit of image adds to the curve's output, but for its phasor.
    void add_image(const amplifier_curve& curve,
                   const float* window,
                   float factor,
                   sample* out) const;

private:
    template <typename Use>
    void with_memory_terms(int i, Use use) const;

    split_array<TILE, REACH> d_x;
    split_array<TILE> d_half;
    alignas(64) float d_t[TILE + 2 * REACH], d_half_t[TILE];
    int d_count = 0;
};

} // namespace gr::fdsic::kernel
