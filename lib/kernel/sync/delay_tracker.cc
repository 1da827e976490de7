#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int CHECK_LENGTH = 1 << 10, CHECK_EVERY = 1 << 15, SHORT_SEARCH = 1 << 11;
// A long check lasts until the path's gain is this many standard deviations.
constexpr double CONCLUSIVE = 8;
} // namespace

// A search takes milliseconds, so those that change nothing are spaced ever wider.
delay_tracker::delay_tracker(std::optional<int64_t> given, int max_delay, bool watch)
    : d_delay(given),
      d_max_delay(max_delay),
      d_watch(watch),
      d_as_given(given),
      d_reason(given ? nullptr : "the first search is waiting for more rx"),
      d_start(given && !watch ? ENDLESS : 0),
      d_searches(STEP, 1 << 19),
      d_wide_searches(1 << 16, 1 << 24),
      d_surveys(SEARCH_LENGTH, 1 << 22),
      d_prompt_attempts(max_delay / STEP + 4)
{
}

// There is no delay, or none that matches, so slow searches are worth their time.
bool delay_tracker::is_sought() const
{
    const bool hopeful = d_borrowed && d_borrowed_wide_searches < BORROWED_WIDE_SEARCHES;
    return d_missing_since != ENDLESS && (heard() || !d_delay || hopeful);
}

int64_t delay_tracker::history() const
{
    return ECHO_TAIL + std::max(length(), SEARCH_LENGTH) +
           (d_start >= ENDLESS ? 0
            : is_sought()      ? WIDEST
                               : d_max_delay);
}

int64_t delay_tracker::oldest_rx() const
{
    const int64_t first =
        std::max({ d_missing_since, d_unbroken_since, d_start - LONGEST });
    return is_sought() ? std::min(first, d_start) : d_start;
}

int delay_tracker::length() const
{
    return d_stage == stage::listen                                    ? STEP
           : d_stage == stage::check                                   ? CHECK_LENGTH
           : d_stage == stage::short_search                            ? SHORT_SEARCH
           : d_stage == stage::search || d_stage == stage::wide_search ? SEARCH_LENGTH
                                                                       : d_long_length;
}

// A recording's output stays at the last look that came to a result, so that a slip can
// be undone from where it began. A stream's waits for one search's length at most.
int64_t delay_tracker::next_look(const patience& limits) const
{
    if (may_look_ahead(limits))
        return heard() ? std::clamp(d_settled, d_start - LONGEST, d_start) : d_start;
    return d_start + std::max(length() - std::min(limits.rx_ahead, SEARCH_LENGTH), 0);
}

// The time of the tx that the look's first rx sample holds most strongly.
int64_t delay_tracker::path_time(const stream_pair& s) const
{
    return s.tx_time(d_start, path_delay());
}

// That of the path, from the output's position to the rx sample `end`.
usual_match::extent delay_tracker::extent(const stream_pair& s, int64_t end) const
{
    const int64_t count = std::max<int64_t>(end - s.position, 0);
    return d_usual.extent_in(s.read_tx(s.tx_time(s.position, path_delay()), count),
                             s.read_rx(s.receiver, s.position, count));
}

delay_tracker::event delay_tracker::go_on(stage next, int64_t samples, event outcome)
{
    if (next == stage::check && d_stage >= stage::short_search)
        d_settled = d_start;
    d_stage = next;
    d_start = heard() && !d_watch ? ENDLESS : d_start + samples;
    return outcome;
}

delay_tracker::event delay_tracker::look(stream_pair& s, int64_t horizon)
{
    auto rx = s.await_rx(d_start, std::clamp<int64_t>(horizon - d_start, 0, length()));
    if (!rx)
        return event::waiting;
    const int64_t count = rx->size(), end = d_start + count;
    if (d_start == 0 && !d_delay && count < SHORTEST)
        d_reason = "rx is too short to find the delay in";
    if (count < SHORTEST)
        return go_on(d_stage,
                     horizon < ENDLESS ? RECHECK_AFTER : std::max<int64_t>(count, 1));
    const event outcome = d_stage == stage::listen        ? listen(s, *rx)
                          : d_stage < stage::short_search ? check(s, std::move(*rx))
                                                          : search(s, *rx);
    if (outcome == event::slipped) {
        d_settled = d_resumes_at = s.position + extent(s, end).onset;
        d_start = std::max(d_start, d_resumes_at);
    }
    if (outcome != event::waiting && d_stage != stage::long_search) // after looking back
        d_start = std::max(d_start, s.position - SEARCH_LENGTH);
    return outcome;
}

// Between searches for a first delay. If rx gets louder, tx has probably just begun.
delay_tracker::event delay_tracker::listen(const stream_pair& s, const signal& rx)
{
    // Beside other transmitters, this one may begin without making rx much louder.
    if (d_borrowed && d_tx_was_silent && power(s.read_tx(path_time(s), rx.size())) > 0)
        d_searches.reset();
    if (power(rx) > 4 * d_loudest || d_searches.is_due(d_start))
        return go_on(stage::search, 0);
    return go_on(stage::listen, rx.size());
}

delay_tracker::event delay_tracker::check(stream_pair& s, signal rx)
{
    const int count = rx.size();
    const int64_t time = path_time(s);
    if (!s.await_tx(time + count + ECHO_LEAD + s.PRECURSOR))
        return event::waiting;
    signal tx = s.read_tx(time - ECHO_TAIL, ECHO_TAIL + count + ECHO_LEAD);
    const auto at = [&](int lag) {
        return measure_match(&tx[ECHO_TAIL - lag], rx.data(), count);
    };

    const match held = at(0);
    // The very edge of a burst says nothing of the path.
    if (held.tx_energy <= sum_of_squares(tx.data(), tx.size()) / 8)
        return go_on(stage::check, RECHECK_AFTER);
    match now = held;
    int step = 0;
    // A neighbour must be so much better that a peak between two samples does not flap,
    // and that the broad peak of a narrow or hopping signal does not wander.
    for (int lag = -SLIDE; lag <= SLIDE && held.coherence < 1 / 1.4; lag++) {
        const match other = at(lag);
        if (other.coherence > std::max(1.4 * held.coherence, now.coherence) &&
            other.gain - held.gain > 3 * other.deviation && d_usual.is_in(other))
            now = other, step = lag > 0 ? 1 : -1;
    }
    // A path that has gone is searched for, but one that is a remote signal does not go.
    const bool missing = d_usual.is_missing_from(now);
    if (d_former && !missing) {
        const signal before =
            s.read_tx(s.tx_time(d_start, d_former->delay + d_path_lag), count);
        const match back = measure_match(before.data(), rx.data(), count);
        if (back.gain > 5 * back.deviation && d_former->usual.is_in(back) &&
            stands_alone(before.data(), &tx[ECHO_TAIL], rx.data(), count)) {
            d_remote_peak = std::exchange(d_delay, d_former->delay);
            d_usual = std::exchange(d_former, {})->usual;
            return go_on(stage::check, RECHECK_AFTER, event::slipped);
        }
    }
    if (d_usual.is_in(now)) {
        if (d_reason && s.position < d_start) // the output has yet to reach its return
            return keep_in_step(), event::none;
        if (step == 0 && count <= CHECK_LENGTH)
            d_example = { std::move(tx), std::move(rx) };
        return passed(now, step);
    }
    if (missing && d_missing_since == ENDLESS) {
        // The search begins where the path ended. It is short if it can be, since the
        // next slip may follow soon.
        d_start = s.position + extent(s, d_start + count).lasts;
        d_settled = d_missing_since = d_start;
        if (d_searches.is_due(d_start) && shows_in(SHORT_SEARCH))
            return go_on(stage::short_search, 0);
    }
    const bool doubted =
        missing || (d_start < d_on_trial_until && d_stage != stage::check);
    if (doubted && d_searches.is_due(d_start))
        return go_on(stage::search, 0);
    if (missing || d_stage != stage::check)
        return go_on(stage::check,
                     RECHECK_AFTER + (missing ? 0 : std::max(CHECK_EVERY, count)));
    // Too faint, or under a remote signal.
    const double needed = count * std::pow(CONCLUSIVE * now.deviation / d_usual.gain, 2);
    d_long_length = std::clamp<double>(needed, SEARCH_LENGTH, LONGEST);
    return go_on(stage::long_check, 0);
}

delay_tracker::event delay_tracker::passed(const match& now, int step)
{
    // Something new in rx is surveyed, since it may be a peak that must not be taken
    // later.
    const bool survey = (now.coherence < SAME_COHERENCE * d_usual.coherence ||
                         d_start < d_on_trial_until) &&
                        d_surveys.is_due(d_start);
    d_usual.follow(now);
    d_reason = nullptr;
    d_missing_since = ENDLESS, d_settled = d_start;
    d_searches.relax(32), d_wide_searches.relax(32);
    if (step != 0) {
        const bool confirmed = std::exchange(d_last_step, step) == step;
        *d_delay += confirmed ? step : 0;
        return go_on(stage::check, RECHECK_AFTER, confirmed ? event::slid : event::none);
    }
    d_last_step = 0;
    if (survey)
        d_surveys.used(d_start);
    return survey ? go_on(stage::search, 0)
                  : go_on(stage::check, std::max(CHECK_EVERY, length()));
}

void delay_tracker::lock(int64_t delay, const match& found)
{
    // A burst that is far from a given delay was merely sent late.
    const bool late = d_delay && std::abs(delay - *d_delay) > GIVEN_WITHIN;
    first_heard(
        { search_result::found, late ? *d_delay : delay, found.gain, found.coherence });
}

void delay_tracker::vouch(int64_t index, const match& found)
{
    if (found.significant() && !d_usual.is_in(found))
        d_usual = { found.gain, found.coherence };
    d_reason = nullptr;
    d_ambiguous = false;
    d_missing_since = ENDLESS;
    d_on_trial_until = 0;
    d_start = index;
    go_on(stage::check, CHECK_EVERY);
}

void delay_tracker::doubt(int64_t index)
{
    if (!heard() && d_start < ENDLESS)
        return;
    // Without a watch no tx was kept to search in.
    d_start = index + (d_start >= ENDLESS ? d_max_delay : 0);
    d_stage = stage::search;
    d_as_given = false;
    d_missing_since = d_unbroken_since = index, d_settled = d_start;
    d_searches.reset(), d_wide_searches.reset();
}

void delay_tracker::shift(int64_t samples)
{
    if (!d_delay || samples == 0)
        return;
    *d_delay += samples;
    d_former.reset();
    d_remote_peak.reset();
}

} // namespace gr::fdsic::kernel
