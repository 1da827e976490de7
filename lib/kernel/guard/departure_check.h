// Keeps the tracker from straying, unseen, from what a quiet interval taught.
//
// Under a loud remote signal the tracker can go wrong by far more than any frame shows.
// But it is then further from the interval's filter than it has ever been proved right to
// be. If it has doubled that distance, its own error is as large as the filter's.
#pragma once

#include <algorithm>
#include <utility>

namespace gr::fdsic::kernel {

class departure_check
{
public:
    // `distance` is the power of the two predictions' difference, against their own, and
    // `nats` this frame's evidence for the tracker. Proof takes `convincing` of them.
    // Returns whether that distance is within what has been proved.
    bool admits(double distance, double nats, double convincing)
    {
        const bool beyond_proof = distance > 2 * d_proven;
        d_evidence += nats, d_distances += distance, d_frames++;
        if (d_evidence >= convincing) {
            // Twice running, since one rare peak of tx says little of the next.
            const double mean = d_distances / d_frames;
            d_proven = std::min(mean, std::exchange(d_last_proof, mean));
        }
        if (d_evidence >= convincing || d_evidence <= 0)
            d_evidence = d_distances = d_frames = 0;
        return !beyond_proof;
    }

private:
    double d_proven = 0, d_last_proof = 0;
    double d_evidence = 0, d_distances = 0;
    int d_frames = 0;
};

} // namespace gr::fdsic::kernel
