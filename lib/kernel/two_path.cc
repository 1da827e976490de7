#include "kernel/two_path.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
constexpr double CONVINCING = 20; // nats
constexpr int TRIAL_TILES = 1024; // while transmitting
constexpr double RAISED = 2;      // times the usual residual power
constexpr int RAISED_TILES = 16;  // before it counts as a jump
} // namespace

void two_path::offer(std::unique_ptr<tracked_filter> filter, bool trusted)
{
    if (d_current)
        filter->inherit_rotation(*d_current);
    if (trusted || !d_current)
        return adopt(std::move(filter));
    d_candidate = std::move(filter);
    d_evidence = 0;
    d_trial_tiles = 0;
}

void two_path::adopt(std::unique_ptr<tracked_filter> filter)
{
    d_current = std::move(filter);
    d_candidate.reset();
    d_installed++;
}

void two_path::skip(double samples)
{
    for (tracked_filter* filter : { d_current.get(), d_candidate.get() })
        if (filter)
            filter->skip(samples);
}

tile_report
two_path::process(const sample* tx, const sample* rx, sample* out, int count, mode m)
{
    d_held_for -= count;
    if (!d_current) {
        std::copy_n(rx, count, out);
        d_request = true;
        double energy = 0;
        for (int i = 0; i < count; i++)
            energy += std::isfinite(std::norm(rx[i])) ? std::norm(rx[i]) : 0;
        return { energy, energy, energy, false, true };
    }
    const tile_report report = d_current->process(tx, rx, out, count, m, d_workspace);
    if (m != mode::adaptive) {
        d_request = false;
        return report;
    }
    watch(report, count);
    if (d_candidate) {
        sample unheard[TILE];
        judge(
            report, d_candidate->process(tx, rx, unheard, count, m, d_workspace), count);
    }
    return report;
}

// Page's cumulative-sum test on the log-likelihood ratio of the two residuals.
void two_path::judge(const tile_report& current, const tile_report& candidate, int count)
{
    const double smaller = std::min(current.unfitted, candidate.unfitted);
    if (!(current.transmitting || candidate.transmitting) || smaller <= 0)
        return;
    // What pruning gave up was given up on purpose, so it does not count against a
    // filter.
    const double allowance =
        count * std::max(d_candidate->pruning_error() - d_current->pruning_error(), 0.0);
    const double gained = current.unfitted - candidate.unfitted + allowance;
    // No tile decides alone: it may be the edge of a burst or of a fault.
    const double nats = std::min(gained * count / smaller, CONVINCING / 3);
    d_evidence = std::max(d_evidence + nats, 0.0);
    if (d_evidence >= CONVINCING) {
        if (current.unfitted > RAISED * candidate.unfitted)
            expect_change();
        adopt(std::move(d_candidate));
    } else if (++d_trial_tiles >= TRIAL_TILES) {
        d_candidate.reset();
    }
}

void two_path::watch(const tile_report& report, int count)
{
    if (!report.transmitting)
        return;
    const double power = report.out / count;
    if (d_usual == 0)
        d_usual = power;
    if (report.passed || power > RAISED * d_usual) {
        d_raised_tiles = std::min(d_raised_tiles + 1, RAISED_TILES);
    } else {
        d_raised_tiles = std::max(d_raised_tiles - 1, 0);
        // Down quickly, after a better filter; up slowly, so that creep is noticed too.
        d_usual += (power - d_usual) / (RAISED * power < d_usual ? 8 : 1024);
    }
    d_request = d_raised_tiles == RAISED_TILES;
    if (d_request && d_held_for <= 0 && !report.passed)
        d_usual = power;
}

bool two_path::take_refresh_request()
{
    if (!std::exchange(d_request, false) || d_held_for > 0)
        return false;
    if (d_held_for < -2 * d_holdoff)
        d_holdoff = MIN_HOLDOFF; // it has been quiet for a while
    d_held_for = d_holdoff;
    d_holdoff = std::min(2 * d_holdoff, MAX_HOLDOFF);
    d_raised_tiles = 0;
    return true;
}

} // namespace gr::fdsic::kernel
