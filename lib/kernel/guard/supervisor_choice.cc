// How a supervisor chooses among the filters and the tracker.
#include "kernel/guard/supervisor.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double CONVINCING = 20; // nats
// An automatic filter may have learnt some of the remote signal, and the tracker cannot.
constexpr double PLAUSIBLE = 5;
constexpr int LONGEST_DWELL = 32; // frames
constexpr int TRIAL = 170;        // frames
} // namespace

void supervisor::offer(std::unique_ptr<calibrated_filter> filter, bool trusted)
{
    if (d_filter)
        filter->gain.inherit(d_filter->gain);
    if (trusted)
        d_quiet_dc = filter->dc;
    if (trusted || !d_filter) {
        d_hears_tracker &= d_filter || d_tracker->is_mature();
        adopt(std::move(filter), trusted);
        return;
    }
    d_candidate = std::move(filter);
    d_trial.restart();
    d_on_trial = 0;
}

void supervisor::adopt(std::unique_ptr<calibrated_filter> filter, bool trusted)
{
    d_filter = std::move(filter);
    d_candidate.reset();
    d_installed++;
    if (!d_filter_dc.is_ambiguous())
        d_filter_dc.restart();
    d_filter_is_trusted = trusted;
    if (trusted)
        d_filter->gain.anchor();
    d_departure = {}, d_loop = {}, d_quietest = 0, d_tracker_is_plain = false;
    d_filter_rest = 0, d_filter_lag = 0;
}

// To be better in one band says nothing of the next, unless tx has come to stay.
void supervisor::allow_for_hops(const frame_context& c)
{
    if (c.bands.has_moved)
        d_departure = {}, d_since_hop = 0;
    if (d_filter_is_trusted && d_since_hop < LONGEST_DWELL) {
        d_candidate.reset();
        d_changed |= ++d_since_hop == LONGEST_DWELL;
    }
}

// d_scratch += weight·(the filter's prediction from the new part of tx)
void supervisor::add_new_part(const frame_context& c,
                              const calibrated_filter& filter,
                              float weight)
{
    channel_pointers now = samples_of(c.tx), earlier{}, unrepeated{};
    for (size_t a = 0; a < c.tx.size(); a++)
        if (!(earlier[a] = c.tx[a]->repeats().earlier()))
            std::swap(now[a], unrepeated[a]);
    for (const auto& [tx, share] :
         { std::pair{ now, 0.5f }, { earlier, -0.5f }, { unrepeated, 1.0f } })
        filter.add_prediction(tx, weight * share, d_scratch.data(), c.count, d_workspace);
}

void supervisor::try_candidate(const frame_context& c,
                               const sample* rx,
                               attempt& filtered)
{
    const attempt tried = run_filter(c, *d_candidate, rx, d_on_trial_out.data());
    if (tried.fit.misfit() && filtered.fit.misfit())
        return;
    if (c.repeats) {
        std::fill(d_scratch.begin(), d_scratch.end(), 0);
        add_new_part(c, *d_candidate, 1), add_new_part(c, *d_filter, -1);
    }
    // What pruning gave up was given up on purpose, so it does not count against a
    // filter.
    double allowance =
        std::max(d_candidate->pruning_error - d_filter->pruning_error, 0.0);
    // The tracker makes the small gains, and is checked against a quiet interval's
    // filter.
    if (d_filter_is_trusted)
        allowance = -filtered.fit.out() / c.count / RAISED;
    d_trial.judge({ filtered.residual,
                    tried.residual,
                    c.repeats ? d_scratch.data() : nullptr,
                    c.count,
                    filtered.fit.rx(),
                    allowance });
    if (d_trial.evidence() >= CONVINCING) {
        // One that leaves as little as the interval's did was fitted in quiet too.
        const bool trusted = d_filter_is_trusted && !is_beyond_quiet(c, tried);
        adopt(std::move(d_candidate), trusted);
        filtered = tried;
    } else if (++d_on_trial >= TRIAL ||
               (d_on_trial >= 4 && d_trial.total() < -5 * CONVINCING)) {
        d_candidate.reset();
    }
}

bool supervisor::is_beyond_quiet(const frame_context& c, const attempt& a) const
{
    return a.fit.out() > RAISED * d_quietest * c.count;
}

bool supervisor::choose(const frame_context& c,
                        const attempt& filtered,
                        const attempt& tracked)
{
    const bool hopeless = filtered.fit.out() > 4 * tracked.fit.out();
    // Under a narrow tx the filter's gain needs every frame.
    d_filter_rest = d_choice.evidence() > 0 || c.bands.is_narrow() ? 1
                    : hopeless                                     ? 8 * PROBE_EVERY
                                                                   : PROBE_EVERY;
    if (!d_tracker->has_started() || (filtered.fit.misfit() && tracked.fit.misfit()))
        return d_hears_tracker;
    if (c.repeats) {
        d_tracker->predict_new_part(c.tx, d_scratch.data(), c.count);
        add_new_part(c, *d_filter, -1);
        for (int i = 0; d_hears_tracker && i < c.count; i++)
            d_scratch[i] = -d_scratch[i];
    }
    const attempt &heard = d_hears_tracker ? tracked : filtered,
                  &other = d_hears_tracker ? filtered : tracked;
    const double nats = d_choice.judge({ heard.residual,
                                         other.residual,
                                         c.repeats ? d_scratch.data() : nullptr,
                                         c.count,
                                         heard.fit.rx(),
                                         0 });
    const double for_tracker = d_hears_tracker ? -nats : nats;
    if (d_choice.evidence() >=
        (d_hears_tracker || d_filter_is_trusted ? CONVINCING : PLAUSIBLE)) {
        // The filter had long been the better one, so a fresh one may be again.
        d_changed |= d_tracker_unheard >= LONG_AGO;
        d_hears_tracker = !d_hears_tracker;
        d_choice.restart();
    }
    if (!d_filter_is_trusted)
        return d_hears_tracker;

    const auto [apart] =
        sums(c.count, [a = filtered.residual, b = tracked.residual](int i) {
            return std::array{ (at(a, i) - at(b, i)).norm() };
        });
    const bool proved = d_departure.admits(
        apart / (filtered.fit.prediction() + 1e-30), for_tracker, CONVINCING);
    if (is_beyond_quiet(c, tracked))
        d_tracker_is_plain = for_tracker >= CONVINCING;
    return d_hears_tracker && (proved || for_tracker > PLAUSIBLE);
}

} // namespace gr::fdsic::kernel
