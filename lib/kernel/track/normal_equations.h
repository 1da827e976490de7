// What some frames say of the still taps, bin by bin: information·response = target.
//
// The information is a Toeplitz matrix over the taps, so its spectrum holds all of it,
// and one band can be forgotten without the others.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

using responses = std::vector<spectrum>;          // for each branch
using band_levels = std::vector<per_band<float>>; // for each transmitter

class normal_equations
{
public:
    explicit normal_equations(int inputs);

    // `frame.error` is what the taps with these responses left. Each transmitter counts
    // only in the bands where `heeded` is 1.
    void add(const evidence& frame, const responses& now, const band_levels& heeded);
    // Moves all of `other` into these.
    void absorb(normal_equations& other);
    // The channel that they describe gains this response on one branch.
    void move(int branch, const spectrum& by, complex factor);
    // Keeps these shares of each transmitter's information, and of its pull away from
    // `now`.
    void forget(const band_levels& kept, const responses& now);

    // out = target − information·now
    void gradient(int branch, const responses& now, spectrum& out) const;
    int branches() const { return d_target.size(); }
    const spectrum& target(int branch) const { return d_target[branch]; }
    // For a ≤ b.
    const spectrum& information(int a, int b) const { return d_information[index(a, b)]; }
    // Each main branch's own information, summed over each band.
    const band_levels& levels() const { return d_levels; }
    double samples() const { return d_samples; }

private:
    static int index(int a, int b) { return b * (b + 1) / 2 + a; }
    // out += factor·information(a, b)·response, for a and b in either order.
    void apply(int a, int b, const spectrum& response, float factor, spectrum& out) const;
    void measure_levels();

    std::vector<spectrum> d_information, d_target;
    band_levels d_levels;
    double d_samples = 0;
};

} // namespace gr::fdsic::kernel
