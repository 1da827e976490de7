#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int STEP = delay_tracker::SEARCH_LENGTH / 2;
constexpr int CHECK_LENGTH = 1 << 10, CHECK_EVERY = 1 << 15;
constexpr int RECHECK_AFTER = 3571; // prime, so it cannot keep step with frames
constexpr int SLIDE = 2;            // the largest move that is not a slip
constexpr int GIVEN_WITHIN = 32;    // of the strongest path
// Beside a borrowed delay, a path may be this late and keep most of the lags for echoes.
constexpr int BORROWED_WITHIN = ECHO_TAIL / 4;
// Each stalls the other transmitters, and a faint one is never found.
constexpr int BORROWED_WIDE_SEARCHES = 4;
// A first peak that explains less of rx than this must be seen twice.
constexpr double WEAK = 0.1;
// A first peak that cannot be causal waits this long for one that can.
constexpr int ACAUSAL_TRIAL = 1 << 20;
// An underflow that is shorter than this passes without a word.
constexpr int PASSING_FAULT = 1 << 18;
constexpr int LONGEST_LEAD = 1 << 19; // of tx over the air: twice an N210's buffer

double power(const signal& rx) { return energy(rx.data(), rx.size()) / rx.size(); }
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
    if (held.tx_energy <= energy(tx.data(), tx.size()) / 8) {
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

delay_tracker::event delay_tracker::search(stream_pair& s, const signal& rx)
{
    const bool wide = d_stage == stage::wide_search;
    const int64_t count = rx.size(), time = path_time(s);
    const int64_t reach = wide ? d_reach : d_as_given ? GIVEN_WITHIN : d_max_delay;
    const int64_t end = time + count + reach;
    if (!s.await_tx(end + s.PRECURSOR) && !(wide && s.limits.live))
        return event::waiting;
    // A path that another receiver still hears has not slipped: the fault is this one's.
    if (heard() && d_missing_since != ENDLESS && s.rx.channels() > 1) {
        if (!s.await_tx(time + count + 2 * d_paths.REACH + s.PRECURSOR))
            return event::waiting;
        if (const auto path = d_paths.still_heard(s, *d_delay, d_start, count)) {
            listen_to(s, *path);
            d_reason = nullptr, d_missing_since = ENDLESS;
            go_on(stage::check, RECHECK_AFTER);
            return event::switched;
        }
    }

    // Only the lags at which some tx is held, and on a live radio all of it has been
    // sent.
    const int64_t held_end = s.tx.time_of(s.tx.samples.end()).whole;
    const bool may_end = s.tx_view.is_last || s.between_bursts();
    const int64_t first = std::max(
        time - reach, s.tx.time_of(s.tx.samples.begin()).whole - count - s.PRECURSOR);
    const int64_t last = std::min(end, held_end + (may_end ? count + s.PRECURSOR : 0));
    const bool first_delay = !heard() || d_start < d_on_trial_until;
    const int64_t centre = first_delay && heard() ? *d_delay : 0;
    search_result result{ search_result::silent_tx };
    const auto search_in = [&](const signal& samples) {
        return search_delay(s.read_tx(first, last - first),
                            samples,
                            time - first + centre,
                            !d_delay || (first_delay && heard()) ? prefer::causal
                                                                 : prefer::nearest);
    };
    if (last - first >= count)
        result = search_in(rx);
    // A first delay may show in any receiver. A wide search is too slow to try them all.
    for (int k = 1; k < s.rx.channels() && !heard() && !wide &&
                    result.outcome != search_result::found &&
                    result.outcome != search_result::silent_tx;
         k++) {
        const int other = (s.receiver + k) % s.rx.channels();
        const search_result there = search_in(s.read_rx(other, d_start, count));
        if (there.outcome == search_result::found)
            s.receiver = other;
        if (there.outcome != search_result::silent_rx)
            result = there;
    }
    result.delay += d_delay.value_or(0) - centre;
    if (result.outcome != search_result::found && wide && d_reach == WIDEST &&
        s.limits.live)
        if (const auto newest = search_newest(s); newest.outcome == search_result::found)
            result = newest;

    if (!d_delay && power(rx) > 4 * d_loudest)
        d_wide_searches.reset();
    d_loudest = std::max(d_loudest, power(rx));
    d_tx_was_silent = !heard() && power(s.read_tx(time, count)) == 0;
    if (result.outcome != search_result::found)
        return failed(s, result);
    return heard() ? weigh(s, rx, result) : first_heard_in_any(s, count, result);
}

delay_tracker::event
delay_tracker::first_heard_in_any(stream_pair& s, int count, const search_result& peak)
{
    const int64_t first = d_start;
    const event outcome = first_heard(peak);
    if (s.rx.channels() > 1) {
        const int64_t time = s.tx_time(first, path_delay());
        survey(s, s.read_tx(time - d_paths.REACH, count + 2 * d_paths.REACH), first);
        if (const auto path = d_paths.clearest())
            listen_to(s, *path);
    }
    return outcome;
}

// Few lags lie before the delay and many after, so it is that of the earliest path.
void delay_tracker::survey(stream_pair& s, const signal& tx, int64_t first)
{
    d_paths.survey(s, tx, first, d_path_lag);
    const int by = d_may_move ? d_paths.earliest() : 0;
    *d_delay += by, d_path_lag -= by;
    d_paths.move_delay(by);
}

void delay_tracker::listen_to(stream_pair& s, const receiver_paths::path& path)
{
    s.receiver = path.receiver;
    d_path_lag = path.lag, d_usual = path.usual;
    d_last_step = 0;
    d_former.reset(), d_remote_peak.reset();
}

void delay_tracker::borrow(int64_t delay)
{
    d_delay = delay, d_borrowed = true;
    d_reason = nullptr;
}

// A radio's streams that were not started together can be any distance apart. But the
// newest rx always holds some of the newest tx, since the radio paces both.
search_result delay_tracker::search_newest(stream_pair& s) const
{
    s.absorb_tx();
    s.absorb_rx();
    if (s.next_gap(s.rx.end()) != s.rx.end() || s.tx.withholding())
        return { search_result::unrelated };
    const int64_t count = std::min<int64_t>(s.rx.size(), SEARCH_LENGTH);
    const int64_t rx_first = s.rx.end() - count;
    const int64_t tx_first =
        s.tx.time_of(s.tx.samples.end()).whole - count - LONGEST_LEAD;
    auto result = search_delay(s.read_tx(tx_first, count + LONGEST_LEAD),
                               *s.await_rx(rx_first, count),
                               LONGEST_LEAD / 2,
                               prefer::nearest);
    result.delay += rx_first + s.lost - tx_first - LONGEST_LEAD / 2 - d_path_lag;
    return result;
}

void delay_tracker::adopt(const search_result& peak)
{
    d_delay = peak.delay;
    d_usual = { peak.gain, peak.coherence };
    d_ambiguous = peak.ambiguous();
    d_reason = nullptr;
    d_missing_since = ENDLESS;
    d_last_step = 0;
    d_searches.reset(), d_wide_searches.reset();
    go_on(stage::check, STEP);
}

void delay_tracker::try_out(const search_result& peak)
{
    d_on_trial_until = peak.delay < -ECHO_TAIL ? d_start + ACAUSAL_TRIAL
                       : peak.coherence < WEAK ? ENDLESS
                                               : 0;
    adopt(peak);
}

delay_tracker::event delay_tracker::first_heard(search_result peak)
{
    const auto given = d_delay;
    const bool near =
        given && peak.delay - *given >= -GIVEN_WITHIN &&
        peak.delay - *given <= (d_borrowed ? BORROWED_WITHIN : GIVEN_WITHIN);
    if (near)
        d_path_lag = std::exchange(peak.delay, *given) - *given;
    d_as_given = d_borrowed = false, d_may_move = !near;
    given ? adopt(peak) : try_out(peak);
    return given && !near ? event::slipped : event::found;
}

// A delay that still cancels is never left for a louder peak.
delay_tracker::event
delay_tracker::weigh(stream_pair& s, const signal& rx, const search_result& peak)
{
    const int count = rx.size();
    const int64_t move = peak.delay - *d_delay;
    const signal ours = s.read_tx(path_time(s), count);
    const signal other = s.read_tx(path_time(s) - move, count);
    const match held = measure_match(ours.data(), rx.data(), count);
    const bool apart = std::abs(move) > ECHO_TAIL;
    const bool both = apart && stands_alone(ours.data(), other.data(), rx.data(), count);
    const bool missing = !both && d_usual.is_missing_from(held);

    if (d_on_trial_until == ENDLESS && std::abs(move) > SLIDE &&
        (missing || peak.gain > 2 * held.gain) && !(both && peak.delay < 0)) {
        try_out(peak);
        return event::slipped;
    }
    if (d_start < d_on_trial_until && *d_delay < 0 && peak.delay >= 0 && apart &&
        stands_alone(other.data(), ours.data(), rx.data(), count)) {
        d_remote_peak = d_delay;
        try_out(peak);
        return event::slipped;
    }
    if (d_on_trial_until == ENDLESS)
        d_on_trial_until = 0;

    const bool remote =
        d_remote_peak && std::abs(peak.delay - *d_remote_peak) <= GIVEN_WITHIN;
    if (missing && std::abs(move) > SLIDE && !remote) {
        d_former.reset();
        if (-move > ECHO_TAIL && -move <= d_max_delay)
            d_former = { *d_delay, d_usual };
        d_on_trial_until = 0;
        adopt(peak);
        return event::slipped;
    }
    if (both) {
        d_remote_peak = peak.delay;
        d_ambiguous = true;
    }
    if (both || std::abs(move) <= SLIDE) // at another gain, perhaps
        d_usual = both ? usual_match{ held.gain, held.coherence }
                       : usual_match{ peak.gain, peak.coherence };
    d_searches.used(d_start);
    go_on(stage::check, RECHECK_AFTER);
    return event::none;
}

delay_tracker::event delay_tracker::failed(stream_pair& s, const search_result& result)
{
    const bool unrelated = result.outcome == search_result::unrelated;
    const bool hopeful = d_borrowed && !d_tx_was_silent &&
                         d_borrowed_wide_searches < BORROWED_WIDE_SEARCHES;
    const bool wanted = !d_delay || hopeful || (heard() && d_missing_since != ENDLESS);
    // Whoever lowers max_delay knows where the delay lies, unless a live radio decides.
    const bool may_widen = d_max_delay >= USUAL_MAX_DELAY || s.limits.live;
    if (d_stage == stage::search)
        d_reach = d_wide_searches.is_due(d_start) ? std::max(d_max_delay, USUAL_MAX_DELAY)
                                                  : WIDEST;
    if (wanted && may_widen && result.outcome != search_result::silent_rx &&
        d_reach < WIDEST) {
        d_reach = std::min(8 * d_reach, WIDEST);
        go_on(stage::wide_search, 0);
        return event::none;
    }
    if (d_stage == stage::wide_search) {
        d_wide_searches.used(d_start);
        d_borrowed_wide_searches += d_borrowed;
        if (!heard()) // another receiver may have more luck with the next
            s.receiver = (s.receiver + 1) % s.rx.channels();
    }

    if (d_delay) {
        if (wanted && heard() && d_start - d_missing_since > PASSING_FAULT)
            d_reason = "rx no longer matches tx at any delay in range";
        d_searches.used(d_start);
        go_on(heard() ? stage::check : stage::listen, RECHECK_AFTER);
        return event::none;
    }
    if (unrelated)
        d_reason = "rx does not correlate with tx at any delay in range";
    else if (!d_heard_both)
        d_reason =
            result.outcome == search_result::silent_tx ? "tx is silent" : "rx is silent";
    d_heard_both |= unrelated;
    if (!unrelated || d_prompt_attempts-- > 0) {
        go_on(stage::search, unrelated ? STEP : SEARCH_LENGTH);
    } else {
        d_searches.used(d_start);
        go_on(stage::listen, STEP);
    }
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
