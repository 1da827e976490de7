// One receiver's phase noise: first what all its paths share, and then what is left on
// each. Transmitters with oscillators of their own leave some; those that share one do
// not.
#pragma once

#include "kernel/track/learner.h"
#include "kernel/track/phase_smoother.h"

namespace gr::fdsic::kernel {

class phase_noise
{
public:
    explicit phase_noise(int inputs) : d_stages(inputs > 1 ? 1 + inputs : 1) {}

    // Takes it from `residual`, and first measures it, if it may and that is due. Returns
    // whether any was taken.
    bool remove(const channel& state,
                const transmitters& tx,
                const sample* prediction,
                sample* residual,
                int count,
                double bandwidth,
                bool may_measure);
    // As phase_smoother's, for all that was taken.
    void restore_level(sample* residual, int count, bool narrow) const;
    // The same for each path alone, whose level follows its mean phase.
    void restore_means(sample* residual, int count) const;
    const phase_smoother& shared() const { return d_stages[0].smoother; }

private:
    struct stage {
        phase_smoother smoother;
        long frames = 0; // in which it could have measured
        bool used = false;
    };

    std::vector<stage> d_stages;
    spectrum d_path = spectrum(FRAME), d_novel = spectrum(FRAME);
};

} // namespace gr::fdsic::kernel
