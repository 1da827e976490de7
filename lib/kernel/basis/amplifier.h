// The tracker's model of a transmitter: from tx, the signal s that every echo carries.
//
//   x = tx·scale + image·conj(tx·scale),  t = 8.4·(|x| / (|x| + 2) − 0.379)
//   s = x·p(t) + the same half a sample later, moved back + short memory terms
#pragma once

#include "kernel/frame.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

constexpr int ORDERS = 7, MEMORY_TERMS = 8, EDGE_TERMS = 7;
constexpr int EDGE_BINS = 256; // on each side of the band's edge
using edge_weights = std::array<sample, EDGE_TERMS>;

struct amplifier_weights {
    // Of x·t^k. An amplifier is not band-limited, and the mean of two sampling phases
    // does not alias. half[0] is not used.
    std::array<sample, ORDERS + 1> whole{}, half{};
    std::array<sample, MEMORY_TERMS> memory{};
    sample linear; // the part of whole[0] that is no distortion
};

// The response that moves the second phase back, times `sharp`. Near the band's edge a
// receiver does let distortion alias, with a phase that depends on the delay's fraction,
// so there the response is learnt.
void back_response(float sharp, const edge_weights& edge, spectrum& out);

// The coefficients of t^k in the polynomials p for which the signals x·p(t) of a Gaussian
// tx at unit power are orthonormal.
const std::array<std::array<double, ORDERS + 1>, ORDERS + 1>& orthonormal_polynomials();

// One frame of tx, ready to be sent through any weights.
class amplifier_input
{
public:
    static constexpr int PAD = 16;
    using signal = split_array<BINS, PAD>;

    // The gain of conj(tx) is `image`, unless `turning` gives it for each sample.
    void
    load(const sample* tx, float scale, sample image, const sample* turning, int count);
    // Each phase of s, times `window`, over the samples loaded. `half` may be null.
    void send(const amplifier_weights& weights,
              const float* window,
              sample* whole,
              sample* half);

private:
    signal d_x;
    alignas(64) float d_t[BINS + 2 * PAD]{};
    int d_count = 0;
};

} // namespace gr::fdsic::kernel
