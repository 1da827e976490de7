// How a delay_tracker finds a delay. delay_tracker.cc has how it holds one.
#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

namespace {
// Beside a borrowed delay, a path may be this late and keep most of the lags for echoes.
constexpr int BORROWED_WITHIN = ECHO_TAIL / 4;
// A first peak that explains less of rx than this must be seen twice.
constexpr double WEAK = 0.1;
constexpr double AS_COHERENT =
    0.95; // as the path was, for a peak that does not stand out
// A first peak that cannot be causal waits this long for one that can.
constexpr int ACAUSAL_TRIAL = 1 << 20;
// An underflow that is shorter than this passes without a word.
constexpr int PASSING_FAULT = 1 << 18;
constexpr int LONGEST_LEAD = 1 << 19; // of tx over the air: twice an N210's buffer
} // namespace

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
    // A narrow tx matches itself fairly well at many delays.
    const bool chance = peak.significance < peak.SIGNIFICANT &&
                        peak.coherence < AS_COHERENT * d_usual.coherence;
    if (missing && std::abs(move) > SLIDE && !remote && !chance) {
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

} // namespace gr::fdsic::kernel
