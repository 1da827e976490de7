#include "kernel/two_path.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
constexpr double CONVINCING = 20; // nats
constexpr int TRIAL_TILES = 1024; // while transmitting
constexpr double RAISED = 2;      // times the usual residual power
constexpr int RAISED_TILES = 16;  // before it counts as a jump
constexpr int FALLBACK_TILES = 1 << 17, PROBE_EVERY = 32;
} // namespace

void two_path::offer(std::unique_ptr<tracked_filter> filter, bool trusted)
{
    if (d_current)
        filter->inherit_rotation(*d_current);
    if (trusted || !d_current) {
        adopt(std::move(filter));
        return d_fallback.reset();
    }
    d_candidate = std::move(filter);
    d_evidence = 0;
    d_trial_tiles = 0;
}

void two_path::adopt(std::unique_ptr<tracked_filter> filter)
{
    if (std::exchange(d_jumped, false) && !d_fallback) {
        d_fallback = std::move(d_current);
        d_fallback_tiles = 0;
    }
    d_current = std::move(filter);
    d_candidate.reset();
    d_installed++;
}

void two_path::skip(double samples)
{
    for (tracked_filter* filter :
         { d_current.get(), d_candidate.get(), d_fallback.get() })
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
    if (d_fallback && count == TILE)
        probe_fallback(tx, rx, report);
    return report;
}

void two_path::probe_fallback(const sample* tx,
                              const sample* rx,
                              const tile_report& current)
{
    if (++d_fallback_tiles > FALLBACK_TILES)
        return d_fallback.reset();
    if (d_fallback_tiles % PROBE_EVERY != 0)
        return;
    sample unheard[TILE];
    d_fallback->skip((PROBE_EVERY - 1) * TILE);
    const tile_report probe =
        d_fallback->process(tx, rx, unheard, TILE, mode::adaptive, d_workspace);
    if (probe.transmitting && RAISED * probe.out < current.out) {
        d_jumped = true; // so the two can swap again
        offer(std::move(d_fallback), false);
    }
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
        d_usual += (power - d_usual) / (RAISED * power < d_usual ? 8
                                        : power < d_usual        ? 1024
                                                                 : 16384);
    }
    d_gain_stepped |= d_current->take_gain_step();
    d_request = d_gain_stepped || d_raised_tiles == RAISED_TILES;
    d_jumped |= d_request;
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
    d_gain_stepped = false;
    return true;
}

} // namespace gr::fdsic::kernel
