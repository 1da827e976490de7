#include "kernel/track/phase_noise.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
// In frames: that are all measured at first, and between measurements after that.
constexpr int EAGER = 32, GAP_WHILE_ON = 8, GAP_WHILE_OFF = 16;
} // namespace

bool phase_noise::remove(const channel& state,
                         const transmitters& tx,
                         const sample* prediction,
                         sample* residual,
                         int count,
                         double bandwidth,
                         bool may_measure)
{
    for (size_t k = 0; k < d_stages.size(); k++) {
        auto& [smoother, frames, used] = d_stages[k];
        used = false;
        if (k > 0 && !shared().is_on())
            continue;
        const bool measures =
            may_measure &&
            (++frames <= EAGER || smoother.is_undecided() ||
             frames % (smoother.is_on() ? GAP_WHILE_ON : GAP_WHILE_OFF) == 0);
        const int input = std::max<int>(k - 1, 0);
        if (k > 0 && (measures || smoother.is_on())) {
            sent_spectra alone{};
            alone[input] = &tx[input].sent();
            state.predict(alone, count, HIGHEST_FLOOR, d_path.data());
        }
        const sample* y = k > 0 ? d_path.data() : prediction;
        if (measures) {
            const bool repeats = any_repeats(tx);
            if (repeats)
                tx[input].new_samples(d_novel.data());
            smoother.measure(y, residual, repeats ? d_novel.data() : nullptr, count);
        }
        if ((used = smoother.is_on()))
            smoother.remove(y, residual, count, bandwidth);
    }
    return shared().is_on();
}

void phase_noise::restore_level(sample* residual, int count, bool narrow) const
{
    for (const stage& s : d_stages)
        if (s.used)
            s.smoother.restore_level(residual, count, narrow);
}

void phase_noise::restore_means(sample* residual, int count) const
{
    for (size_t k = 1; k < d_stages.size(); k++)
        if (d_stages[k].used)
            d_stages[k].smoother.restore_mean(residual, count);
}

} // namespace gr::fdsic::kernel
