// How a delay_tracker finds a delay. delay_tracker.cc has how it holds one.
#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

namespace {
// Beside a borrowed delay, a path may be this late and keep most of the lags for echoes.
constexpr int BORROWED_WITHIN = ECHO_TAIL / 4;
// A peak that explains less of rx than this must be seen twice.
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
            return go_on(stage::check, RECHECK_AFTER, event::switched);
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
    // A first delay may show in any receiver. The slow searches take turns instead.
    for (int k = 1; k < s.rx.channels() && !heard() && d_stage == stage::search &&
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

    // So little of rx may match a preamble, but only the path explains as much as it did.
    if (d_stage == stage::short_search &&
        result.coherence < SAME_COHERENCE * d_usual.coherence)
        return go_on(stage::search, 0);
    if (d_stage == stage::search) {
        if (!d_delay && power(rx) > 4 * d_loudest)
            d_wide_searches.reset();
        d_loudest = std::max(d_loudest, power(rx));
        d_tx_was_silent = !heard() && power(s.read_tx(time, count)) == 0;
    }
    if (result.outcome != search_result::found)
        return failed(s, result, count);
    if (heard())
        return weigh(s, rx, result);
    const int64_t start = d_start;
    const event outcome = first_heard(result);
    if (s.rx.channels() > 1) {
        const int64_t from = s.tx_time(start, path_delay()) - d_paths.REACH;
        survey(s, s.read_tx(from, count + 2 * d_paths.REACH), start);
        if (const auto path = d_paths.clearest())
            listen_to(s, *path);
    }
    return outcome;
}

// Few lags lie before the delay and many after, so it is that of the earliest path.
void delay_tracker::survey(stream_pair& s, const signal& tx, int64_t first)
{
    d_paths.survey(s, tx, first, d_path_lag);
    const int by = d_may_move ? d_paths.count_from_earliest() : 0;
    *d_delay += by, d_path_lag -= by;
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

// After a slip, a delay says nothing of what is causal.
delay_tracker::event delay_tracker::adopt(const search_result& peak, bool is_first)
{
    d_on_trial_until = is_first && peak.delay < -MAIN_LOBE ? d_start + ACAUSAL_TRIAL
                       : peak.coherence < WEAK             ? ENDLESS
                                                           : 0;
    d_delay = peak.delay;
    d_usual = { peak.gain, peak.coherence };
    d_ambiguous = peak.ambiguous();
    d_reason = nullptr;
    d_missing_since = ENDLESS;
    d_last_step = 0;
    d_searches.reset(), d_wide_searches.reset();
    return go_on(stage::check, std::min(STEP, length()), event::slipped);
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
    adopt(peak, true);
    if (given)
        d_on_trial_until = 0;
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
    // A check may have needed more samples than these to miss a faint path.
    const bool missing =
        !both && (d_missing_since != ENDLESS ? !d_usual.is_in(held)
                                             : d_usual.is_missing_from(held));

    if (d_on_trial_until == ENDLESS && std::abs(move) > SLIDE &&
        (missing || peak.gain > 2 * held.gain) && !(both && peak.delay < 0))
        return adopt(peak, true);
    if (d_start < d_on_trial_until && *d_delay < 0 && peak.delay >= 0 &&
        move > MAIN_LOBE && stands_alone(other.data(), ours.data(), rx.data(), count)) {
        d_remote_peak = d_delay;
        return adopt(peak, true);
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
        return adopt(peak, false);
    }
    if (both) {
        d_remote_peak = peak.delay;
        d_ambiguous = true;
    }
    if (both || std::abs(move) <= SLIDE) // at another gain, perhaps
        d_usual = both ? usual_match{ held.gain, held.coherence }
                       : usual_match{ peak.gain, peak.coherence };
    d_searches.used(d_start);
    return go_on(stage::check, RECHECK_AFTER);
}

// A search that fails is widened, and then lengthened.
delay_tracker::event
delay_tracker::failed(stream_pair& s, const search_result& result, int count)
{
    const bool unrelated = result.outcome == search_result::unrelated;
    const bool wanted = is_sought() && !(d_borrowed && d_tx_was_silent);
    const bool slow = d_stage != stage::search ||
                      (wanted && result.outcome != search_result::silent_rx &&
                       d_wide_searches.is_due(d_start));
    if (slow && d_stage == stage::search) {
        d_wide_searches.used(d_start);
        // Whoever lowers max_delay knows where the delay lies, unless a radio decides.
        const bool may_widen = d_max_delay >= USUAL_MAX_DELAY || s.limits.live;
        d_reach = may_widen ? std::max(d_max_delay, USUAL_MAX_DELAY) : WIDEST;
    }
    if (slow && d_reach < WIDEST) {
        d_reach = std::min(8 * d_reach, WIDEST);
        return go_on(stage::wide_search, 0);
    }
    // A stream cannot wait for so much rx, so there a long search looks back.
    const bool ahead = may_look_ahead(s.limits), whole = count == length();
    if (!ahead)
        d_start += length() - SEARCH_LENGTH;
    if (slow && unrelated && whole && !shows_in(count)) {
        const int64_t held =
            SEARCH_LENGTH + d_start - std::max(oldest_rx(), s.rx.begin());
        d_long_length = std::min<int64_t>({ 8 * count, LONGEST, ahead ? LONGEST : held });
        if (d_long_length > count)
            return go_on(stage::long_search, ahead ? 0 : SEARCH_LENGTH - d_long_length);
    }
    d_borrowed_wide_searches += slow && d_borrowed;
    if (slow && !heard()) // another receiver may have more luck with the next
        s.receiver = (s.receiver + 1) % s.rx.channels();

    if (d_delay) {
        if (wanted && heard() && d_start - d_missing_since > PASSING_FAULT)
            d_reason = "rx no longer matches tx at any delay in range";
        d_searches.used(d_start);
        return go_on(heard() ? stage::check : stage::listen, RECHECK_AFTER);
    }
    if (unrelated)
        d_reason = "rx does not correlate with tx at any delay in range";
    else if (!d_heard_both)
        d_reason =
            result.outcome == search_result::silent_tx ? "tx is silent" : "rx is silent";
    d_heard_both |= unrelated;
    if (!unrelated || d_prompt_attempts-- > 0)
        return go_on(stage::search, unrelated ? STEP : SEARCH_LENGTH);
    d_searches.used(d_start);
    return go_on(stage::listen, STEP);
}

} // namespace gr::fdsic::kernel
