// What a transmitter sends in one frame, as a function of tx and the amplifier alone.
//
// It has two branches. The main one is the whole signal. Near half the sample rate a
// receiver also lets distortion alias, through a response of its own, so the edge branch
// holds the second sampling phase there.
#pragma once

#include "kernel/basis/amplifier.h"
#include "kernel/spectra.h"

namespace gr::fdsic::kernel {

// Branch 2a is the main one of transmitter a, and 2a + 1 its edge.
constexpr int BRANCHES_PER_TX = 2;
constexpr bin_range EDGE_BINS{ BINS / 2 - 384, BINS / 2 + 384 };
constexpr bool is_edge(int branch) { return branch % BRANCHES_PER_TX; }
constexpr bin_range bins_of(int branch)
{
    return is_edge(branch) ? EDGE_BINS : bin_range{};
}
// An edge branch holds values only in EDGE_BINS.
using branch_spectra = std::array<spectrum, BRANCHES_PER_TX>;

// The responses that take the second phase into each branch.
const branch_spectra& half_sample_responses();
void to_branches(const spectrum& whole, const spectrum& half, branch_spectra& out);

struct amplifier_setting {
    float scale;
    iq_image image;
    amplifier_curve curve;

    bool operator==(const amplifier_setting& other) const;
};

struct sent_signal {
    // Only the last `fresh` samples of tx are new since the last call. After a whole
    // frame, a whole frame gives the same bits as BINS would, unless the image turns.
    void amplify(const amplifier_setting& setting, int fresh = BINS);
    void transform() { to_branches(whole, half, branches); }

    spectrum tx = spectrum(BINS);
    spectrum whole = spectrum(BINS), half = spectrum(BINS); // the two sampling phases
    branch_spectra branches{ spectrum(BINS), spectrum(BINS) };
};

} // namespace gr::fdsic::kernel
