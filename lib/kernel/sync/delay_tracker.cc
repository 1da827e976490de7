#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int CHECK_LENGTH = 1 << 10, CHECK_EVERY = 1 << 15;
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

int64_t delay_tracker::history() const
{
    const bool hopeful = d_borrowed && d_borrowed_wide_searches < BORROWED_WIDE_SEARCHES;
    const bool wide = d_missing_since != ENDLESS && (heard() || !d_delay || hopeful);
    return ECHO_TAIL + SEARCH_LENGTH +
           (d_start >= ENDLESS ? 0
            : wide             ? WIDEST
                               : d_max_delay);
}

int delay_tracker::length() const
{
    return d_stage == stage::listen  ? STEP
           : d_stage == stage::check ? CHECK_LENGTH
                                     : SEARCH_LENGTH;
}

int64_t delay_tracker::next_look(const patience& limits) const
{
    return d_start + std::max(length() - limits.rx_ahead, 0);
}

// The time of the tx that the look's first rx sample holds most strongly.
int64_t delay_tracker::path_time(const stream_pair& s) const
{
    return s.tx_time(d_start, path_delay());
}

void delay_tracker::go_on(stage next, int64_t samples)
{
    d_stage = next;
    d_start = heard() && !d_watch ? ENDLESS : d_start + samples;
}

delay_tracker::event delay_tracker::look(stream_pair& s, int64_t horizon)
{
    auto rx = s.await_rx(d_start, std::clamp<int64_t>(horizon - d_start, 0, length()));
    if (!rx)
        return event::waiting;
    if (d_start == 0 && !d_delay && int(rx->size()) < SHORTEST)
        d_reason = "rx is too short to find the delay in";
    if (int(rx->size()) < SHORTEST)
        go_on(d_stage,
              horizon < ENDLESS ? RECHECK_AFTER : std::max<int64_t>(rx->size(), 1));
    else if (d_stage == stage::listen)
        listen(s, *rx);
    else if (d_stage == stage::check || d_stage == stage::long_check)
        return check(s, std::move(*rx));
    else
        return search(s, *rx);
    return event::none;
}

// Between searches for a first delay. If rx gets louder, tx has probably just begun.
void delay_tracker::listen(const stream_pair& s, const signal& rx)
{
    // Beside other transmitters, this one may begin without making rx much louder.
    if (d_borrowed && d_tx_was_silent && power(s.read_tx(path_time(s), rx.size())) > 0)
        d_searches.reset();
    if (power(rx) > 4 * d_loudest || d_searches.is_due(d_start))
        go_on(stage::search, 0);
    else
        go_on(stage::listen, rx.size());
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
    if (held.tx_energy <= sum_of_squares(tx.data(), tx.size()) / 8) {
        go_on(stage::check, RECHECK_AFTER);
        return event::none;
    }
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
    if (d_former) {
        const signal before =
            s.read_tx(s.tx_time(d_start, d_former->delay + d_path_lag), count);
        const match back = measure_match(before.data(), rx.data(), count);
        if (back.gain > 5 * back.deviation && d_former->usual.is_in(back) &&
            stands_alone(before.data(), &tx[ECHO_TAIL], rx.data(), count)) {
            d_remote_peak = std::exchange(d_delay, d_former->delay);
            d_usual = std::exchange(d_former, {})->usual;
            go_on(stage::check, RECHECK_AFTER);
            return event::slipped;
        }
    }
    if (d_usual.is_in(now)) {
        if (step == 0 && count <= CHECK_LENGTH)
            d_example = { std::move(tx), std::move(rx) };
        return passed(now, step);
    }
    const bool missing = d_usual.is_missing_from(now);
    if (missing)
        d_missing_since = std::min(d_missing_since, d_start);
    const bool doubted =
        missing || (d_start < d_on_trial_until && d_stage != stage::check);
    if (doubted && d_searches.is_due(d_start))
        go_on(stage::search, 0);
    else if (!missing && d_stage == stage::check) // too faint, or under a remote signal
        go_on(stage::long_check, 0);
    else
        go_on(stage::check, missing ? RECHECK_AFTER : CHECK_EVERY + RECHECK_AFTER);
    return event::none;
}

delay_tracker::event delay_tracker::passed(const match& now, int step)
{
    // Something new in rx is surveyed, since it may be a peak that must not be taken
    // later.
    const bool survey =
        (now.coherence < 0.6 * d_usual.coherence || d_start < d_on_trial_until) &&
        d_surveys.is_due(d_start);
    d_usual.follow(now);
    d_reason = nullptr;
    d_missing_since = ENDLESS;
    d_searches.relax(32), d_wide_searches.relax(32);
    if (step != 0) {
        const bool confirmed = std::exchange(d_last_step, step) == step;
        *d_delay += confirmed ? step : 0;
        go_on(stage::check, RECHECK_AFTER);
        return confirmed ? event::slid : event::none;
    }
    d_last_step = 0;
    if (survey)
        d_surveys.used(d_start);
    go_on(survey ? stage::search : stage::check, survey ? 0 : CHECK_EVERY);
    return event::none;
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
    d_missing_since = index;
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
