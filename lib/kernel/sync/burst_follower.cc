#include "kernel/sync/burst_follower.h"

#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
constexpr int PRECURSOR = stream_pair::PRECURSOR;
constexpr int SHORTEST = 16, LONGEST = 4096; // of the piece that is compared with rx
constexpr int GLANCE = 256;
constexpr int EARLY = LARGEST_FIT; // a burst may begin this long before it is expected
constexpr int BEFORE = burst_piece::BEFORE, AFTER = burst_piece::AFTER;

int longest_piece(const stream_pair& s)
{
    return std::min(LONGEST, s.limits.rx_ahead / 2);
}

// The rx samples that one scan for a piece of this length reads.
int scan_length(const stream_pair& s, int length)
{
    return std::min(transform_size(2 * length), s.limits.rx_ahead);
}

int64_t burst_holding(const stream_pair& s, int64_t index)
{
    const auto after = s.bursts.upper_bound(index);
    return after == s.bursts.begin() ? 0 : std::prev(after)->first;
}

} // namespace

std::optional<int64_t> burst_follower::next_index(const stream_pair& s) const
{
    const auto it = s.bursts.lower_bound(d_next);
    if (d_resume || it == s.bursts.end() || it->first >= s.tx.samples.end())
        return d_resume;
    return it->first;
}

std::optional<int64_t> burst_follower::oldest_needed(const stream_pair& s) const
{
    return s.seeking || (d_upset && d_gap_seen) ? std::optional(d_next) : std::nullopt;
}

// The gain that a piece's `heard` should have in rx; 0 if that is unknown.
double burst_follower::gain(const delay_tracker& tracker) const
{
    return d_timer.has_reference() ? d_timer.gain() : tracker.usual().gain;
}

int64_t burst_follower::next_look(const stream_pair& s,
                                  const delay_tracker& tracker) const
{
    if (d_upset)
        return s.position;
    // Another receiver may hear the burst this much sooner.
    const int64_t sooner =
        s.rx.channels() > 1 && tracker.heard()
            ? std::max<int64_t>(tracker.path_delay() - *tracker.delay(), 0)
            : 0;
    if (s.seeking)
        return d_scanned - RESAMPLER_REACH - 1 - sooner;
    const auto index = next_index(s);
    if (!index)
        return ENDLESS;
    const int64_t planned = s.tx.time_of(*index).whole -
                            s.tx_time(0, tracker.delay().value_or(0)) - PRECURSOR;
    if (tracker.heard())
        return planned;
    // A search of many short bursts at once finds nothing or the wrong one, so go first.
    const int lead = s.limits.rx_ahead < 2 * tracker.SEARCH_LENGTH
                         ? RESAMPLER_REACH
                         : tracker.SEARCH_LENGTH;
    return std::max(d_scanned - lead, *index == d_next && !tracker.delay() ? 0 : planned);
}

int64_t burst_follower::horizon(stream_pair& s, int64_t delay, int64_t end) const
{
    if (s.seeking)
        return 0;
    const auto index = next_index(s);
    if (!index || !d_timer.has_reference() || !in_bursts() || d_missed > 0)
        return ENDLESS;
    const int64_t at = s.tx.time_of(*index).whole - s.tx_time(0, delay);
    return at < end ? at : ENDLESS;
}

std::optional<burst_follower::piece>
burst_follower::cut(stream_pair& s, int64_t first, int longest)
{
    if (!s.await_tx_index(first + longest + AFTER))
        return {};
    const auto next = s.bursts.upper_bound(first);
    const int64_t end =
        std::min(next == s.bursts.end() ? ENDLESS : next->first, s.tx.samples.end());
    piece p{ burst_holding(s, first),
             first,
             int(std::clamp<int64_t>(end - first, 0, longest)),
             {},
             {} };
    p.tx = s.tx.excerpt(first - BEFORE, BEFORE + p.length + AFTER, p.burst, end);
    zero_unusable(p.tx);
    d_timer.predict(p);
    return p;
}

// Zeros cannot be found, so a burst that begins with them is taken to begin after them.
// True if this one did, or has nothing else.
bool burst_follower::skip_zeros(stream_pair& s, int64_t index)
{
    const auto burst = s.bursts.find(index);
    if (burst == s.bursts.end() || d_resume)
        return false;
    const int64_t end =
        std::min({ std::next(burst) == s.bursts.end() ? ENDLESS : std::next(burst)->first,
                   index + longest_piece(s),
                   s.tx.samples.end() });
    const auto is_zero = [](sample value) { return value == 0.0f; };
    if (!is_zero(s.tx.excerpt(index, 1)[0]))
        return false;
    const signal samples = s.tx.excerpt(index, end - index);
    const int64_t first =
        index +
        (std::find_if_not(samples.begin(), samples.end(), is_zero) - samples.begin());
    if (first < end && first - index < GLANCE)
        return false;
    burst_start later = burst->second;
    later.stamp_age += first - index;
    later.after_pause |= s.tx.run_start(index) == index;
    s.bursts.emplace(first, later);
    d_next = first;
    return true;
}

burst_follower::event burst_follower::look(stream_pair& s, delay_tracker& tracker)
{
    if (d_upset) {
        take_upset(s, tracker.path_delay());
        return event::none;
    }
    const auto index = next_index(s);
    if (!index) { // tx ran out while a burst was sought
        s.seeking = false;
        s.replan_after(d_next - 1);
        return event::none;
    }
    if (*index < s.tx.samples.begin()) {
        d_resume.reset(), d_sought.reset();
        d_next = std::max(d_next, s.tx.samples.begin());
        return event::none;
    }
    if (!s.await_tx_index(*index + longest_piece(s) + AFTER))
        return event::waiting;
    if (skip_zeros(s, *index))
        return event::none;
    return s.seeking || !tracker.heard() ? seek(s, tracker)
                                         : look_where_planned(s, tracker, *index);
}

burst_follower::event
burst_follower::look_where_planned(stream_pair& s, delay_tracker& tracker, int64_t index)
{
    const int64_t delay = tracker.path_delay();
    const sample_time planned = s.tx.time_of(index);
    const int64_t due = planned.whole - s.tx_time(0, delay);
    const int64_t from = std::max(due - EARLY, s.position), at = std::max(due, from);
    const int64_t first = index + at - due;
    const auto burst = s.bursts.find(index);
    const bool resumed = d_resume.has_value();
    const bool timed = !resumed && s.stamp_error && s.stamped_time(burst->second);
    const bool paused = !resumed && burst->second.after_pause;
    const auto settle = [&] {
        d_next = std::max(d_next, index + 1);
        d_resume.reset();
        return event::none;
    };
    const auto as_planned = [&](const signal& rx, int count) {
        return measure_match(
            s.read_tx(s.tx_time(at, delay), count).data(), &rx[at - from], count);
    };
    if (burst_holding(s, first) > index)
        return settle();

    if (!s.await_tx(s.tx_time(at, delay) + 4 * GLANCE + PRECURSOR))
        return event::waiting;

    // Where length tags only divide a continuous stream, a glance at each will do.
    const bool follows_on = !paused && !resumed && s.tx.run_start(index) < index;
    if (follows_on && !in_bursts()) {
        const auto rx = s.await_rx(from, at - from + GLANCE);
        if (!rx)
            return event::waiting;
        const int count = rx->size() - (at - from);
        if (count < GLANCE || !tracker.usual().is_missing_from(as_planned(*rx, count)))
            return settle();
    }

    const auto next = s.bursts.upper_bound(first);
    const int longest = std::min<int64_t>(
        longest_piece(s), next == s.bursts.end() ? ENDLESS : next->first - first);
    const auto rx = s.await_rx(from, scan_length(s, longest));
    if (!rx)
        return event::waiting;
    const int room = int(rx->size()) - (at - from);
    if (std::min(room, longest) < SHORTEST)
        return settle();
    const piece p = *cut(s, first, std::min(longest, room));
    if (p.length < SHORTEST)
        return settle();

    const auto is_missing = [&] {
        return tracker.usual().is_missing_from(
            as_planned(*rx, std::min(p.length, 4 * GLANCE)));
    };
    if (timed || resumed) {
        const match here = measure_match(p.expected(), &(*rx)[at - from], p.length);
        if (here.gain > 5 * here.deviation &&
            (here.gain > 0.5 * gain(tracker) || !is_missing()))
            return accept(s, tracker, p, *rx, from, at - from);
    }
    const int places =
        timed || resumed
            ? 2 * EARLY
            : std::max<int>(rx->size() - p.length - burst_guard(p.length), 2 * EARLY);
    if (const auto found = find_burst(p.expected(), p.length, *rx, places, gain(tracker)))
        return accept(s, tracker, p, *rx, from, *found);
    const bool missing = is_missing();
    if (timed && missing)
        note_missed(s);
    // An interference that is too faint to show in one burst is taken to go on.
    if (timed || resumed || !(missing || paused || d_gap_seen)) {
        d_back_to_back += follows_on && !missing;
        return settle();
    }
    start_seeking(s, index, from + places);
    d_sought = p;
    return event::none;
}

// A late burst never airs, and a slip is the delay tracker's to find. But stamps that go
// on missing are of another clock, the more likely so if its rate is only assumed.
void burst_follower::note_missed(stream_pair& s)
{
    if (d_missed++ == 0)
        d_missed_since = s.position;
    if (s.clock.rate_is_told() ? d_missed >= 3 && s.position - d_missed_since > 1 << 17
                               : d_missed >= 2)
        s.stamp_error.reset();
}

void burst_follower::start_seeking(stream_pair& s, int64_t index, int64_t from)
{
    s.tx.withhold(index);
    s.seeking = true;
    d_next = index;
    d_resume.reset(), d_sought.reset();
    d_scanned = from;
    d_sought_since = s.position + s.lost;
    d_quiet_recoveries.reset();
    d_quiet_recoveries.used(from + (1 << 18));
}

// Scans the next stretch of rx for the first burst that has not been heard.
burst_follower::event burst_follower::seek(stream_pair& s, delay_tracker& tracker)
{
    const int64_t index = *next_index(s);
    if (!d_sought || d_sought->first != index || d_sought->length < longest_piece(s))
        if (!d_sought || d_sought->first != index ||
            !s.bursts.count(index + d_sought->length)) // more of it may have come
            d_sought = cut(s, index, longest_piece(s));
    if (d_sought->length < SHORTEST && index + d_sought->length < s.tx.samples.end()) {
        d_next = index + 1;
        return event::none;
    }
    d_scanned = std::max(d_scanned, s.position);
    if (!tracker.heard() && tracker.delay())
        d_scanned =
            std::max(d_scanned,
                     s.tx.time_of(index).whole - s.tx_time(0, *tracker.delay()) - EARLY);
    const int wanted = scan_length(s, d_sought->length);
    const auto rx = s.await_rx(d_scanned, wanted);
    if (!rx)
        return event::waiting;

    // Before a loss or the end, a burst may be cut short.
    const int count = rx->size();
    const int length = std::min(d_sought->length, count < wanted ? count / 2 : count);
    if (length < SHORTEST) {
        d_scanned += std::max(count, PRECURSOR);
        return event::none;
    }
    const int places = std::max(count - length - burst_guard(length), SHORTEST);
    const int glance = std::min(length, GLANCE);
    const double expected = std::pow(gain(tracker), 2) *
                            sum_of_squares(d_sought->expected(), glance) / glance;
    if (const auto at =
            find_burst(d_sought->expected(), length, *rx, places, gain(tracker)))
        return accept(s, tracker, piece(*d_sought), *rx, d_scanned, *at);
    for (int k = 1; k < s.rx.channels() && !tracker.heard(); k++) {
        const int other = (s.receiver + k) % s.rx.channels();
        const signal there = s.read_rx(other, d_scanned, count);
        if (const auto at = find_burst(d_sought->expected(), length, there, places, 0)) {
            s.receiver = other;
            return accept(s, tracker, piece(*d_sought), there, d_scanned, *at);
        }
    }

    // Something else is on the air: the next burst, if this one was dropped, or a later.
    const loud_stretch loud = find_loud(
        *rx, 0, places - glance, glance, expected > 0 ? expected / 2 : HUGE_VAL);
    const bool unexplained = expected > 0 && loud.power > expected / 2;
    if (unexplained && d_sought->length < longest_piece(s)) {
        const auto next = cut(s, index + d_sought->length, length);
        if (!next)
            return event::waiting;
        if (next->length >= SHORTEST)
            if (const auto at = find_burst(
                    next->expected(), next->length, *rx, places, gain(tracker)))
                return accept(s, tracker, *next, *rx, d_scanned, *at);
    }
    back_off& recoveries = unexplained ? d_recoveries : d_quiet_recoveries;
    if (recoveries.is_due(d_scanned) && loud.power > 0 &&
        d_scanned > 2 * tracker.SEARCH_LENGTH * !tracker.heard()) {
        if (const auto outcome = recover(s, tracker, *rx, loud.at))
            return *outcome;
        recoveries.used(d_scanned);
    }
    d_scanned += std::max(places - glance, places / 2);
    // Bursts that are never heard must not fill the queue, which would stop the radio.
    if (s.seeking && s.tx.samples.size() > s.MAX_HELD / 4 * 3 &&
        s.position + s.lost - d_sought_since > s.MAX_HELD / 2) {
        d_next = s.tx.samples.end() - s.MAX_HELD / 2;
        s.bursts[d_next];
    }
    return event::none;
}

// Searches all the tx that could be on the air by now for a stretch of rx.
std::optional<burst_follower::event> burst_follower::recover(stream_pair& s,
                                                             delay_tracker& tracker,
                                                             const signal& rx,
                                                             int loud_at)
{
    constexpr int64_t NEAR = delay_tracker::USUAL_MAX_DELAY,
                      WIDEST = delay_tracker::WIDEST;
    const int length = std::min<int>(d_sought->length, rx.size() - loud_at);
    const int64_t index = d_sought->first;
    const int64_t elapsed = d_scanned + s.lost - d_sought_since;
    // An unmarked loss may have taken more.
    int64_t end = index + std::min(NEAR + (elapsed > NEAR ? 8 : 1) * elapsed, WIDEST);
    if (!s.await_tx_index(end))
        return event::waiting;
    if (s.limits.live && elapsed > WIDEST && elapsed / WIDEST % 2)
        end = ENDLESS;
    end = std::min(end, s.tx.samples.end()) + length;
    const int64_t first =
        std::max({ index - NEAR, end - WIDEST - NEAR, s.tx.samples.begin() - length });
    if (length < SHORTEST || end - first < length)
        return {};
    const auto result = search_delay(s.tx.excerpt(first, end - first),
                                     { &rx[loud_at], &rx[loud_at] + length },
                                     index - first,
                                     prefer::nearest);
    if (result.outcome != search_result::found)
        return {};

    const int64_t matched = index - result.delay;
    const int64_t from = std::max(matched, burst_holding(s, matched + length / 2));
    const int at = loud_at + from - matched;
    const auto p = cut(s, from, std::min<int>(longest_piece(s), rx.size() - at));
    if (!p)
        return event::waiting;
    const int start = std::max(at - EARLY, 0);
    const auto found = p->length < SHORTEST ? std::nullopt
                                            : find_burst(p->expected(),
                                                         p->length,
                                                         { rx.begin() + start, rx.end() },
                                                         2 * EARLY,
                                                         0);
    if (!found)
        return {};
    d_recoveries.reset();
    return accept(s, tracker, *p, rx, d_scanned, start + *found);
}

// The piece begins at rx[at].
burst_follower::event burst_follower::accept(stream_pair& s,
                                             delay_tracker& tracker,
                                             const piece& p,
                                             const signal& rx,
                                             int64_t rx_first,
                                             int at)
{
    const int length = std::min<int>(p.length, rx.size() - at);
    const match raw = measure_match(
        &p.tx[BEFORE], &rx[at], tracker.heard() ? std::min(length, GLANCE) : length);
    s.plan_through(p.first);
    const sample_time planned = s.tx.time_of(p.first);
    const bool was_placed = s.tx.is_placed(p.first);
    if (!tracker.heard()) {
        tracker.lock(rx_first + at + s.lost - planned.whole, raw);
        if (s.rx.channels() > 1) {
            signal padded(length + 2 * receiver_paths::REACH);
            std::copy_n(&p.tx[BEFORE], length, &padded[receiver_paths::REACH]);
            tracker.survey(s, padded, rx_first + at);
        }
    } else if (!d_resume) {
        tracker.vouch(rx_first + at, raw);
    }
    int64_t time = s.tx_time(rx_first + at, tracker.path_delay());
    // With no reference yet, a neighbouring sample may be just as strong.
    if (!d_timer.has_reference() && was_placed && std::abs(time - planned.whole) <= 1 &&
        at + planned.whole - time >= 0 &&
        at + planned.whole - time + length <= int(rx.size()))
        at += planned.whole - time, time = planned.whole;

    const bool followed_on = was_placed && s.tx.run_start(p.burst) < p.burst;
    const int64_t now = s.tx_time(s.position, tracker.path_delay());
    const bool moved = !was_placed || std::abs(time - planned.whole) > 1;
    place(s,
          p,
          { &rx[at], &rx[at] + length },
          time,
          moved ? std::nullopt : std::optional(planned));
    if (!d_resume && p.burst > 0) {
        const bool back_to_back = followed_on && !moved &&
                                  s.tx.run_start(p.burst) < p.burst &&
                                  !s.bursts[p.burst].after_pause;
        d_back_to_back = back_to_back ? d_back_to_back + 1 : 0;
        d_gap_seen = in_bursts() && (d_gap_seen || moved);
    }
    judge_stamp(s, p.burst);
    s.seeking = false;
    s.replan_after(p.first);
    d_next = p.first + 1;
    d_taught_at = p.first;
    d_resume.reset(), d_sought.reset();
    d_recoveries.relax(512);
    return moved && s.tx.time_of(p.burst).whole < now ? event::joined_late : event::none;
}

// rx[0] is at `time`. The piece stays where it is `planned` unless rx shows otherwise.
void burst_follower::place(stream_pair& s,
                           const piece& p,
                           signal rx,
                           int64_t time,
                           std::optional<sample_time> planned)
{
    const sample_time guess =
        planned.value_or(sample_time{ time, s.tx.time_of(p.first).fraction });
    s.tx.withhold(p.burst);
    const int reach = d_timer.echo_reach(p) + RESAMPLER_REACH;
    signal earlier;
    if (s.tx.is_placed(s.tx.index_at(time - reach)))
        earlier = s.read_tx(time - ECHO_TAIL,
                            ECHO_TAIL + std::min<int>(rx.size(), reach) + ECHO_LEAD);
    const auto [delay, turn] = d_timer.time(
        p, time, std::move(rx), earlier, guess - sample_time{ time }, !planned);
    const sample_time start = guess + delay + double(p.burst - p.first);
    s.tx.place(p.burst, start, turn, d_timer.resampler(start.fraction));
}

// Stamps are believed again once two bursts in a row are off by the same.
void burst_follower::judge_stamp(stream_pair& s, int64_t burst)
{
    const auto it = s.bursts.find(burst);
    const auto stamped = it == s.bursts.end() ? std::nullopt : s.stamped_time(it->second);
    if (!d_resume)
        d_missed = 0;
    if (!stamped)
        return;
    const double error = s.tx.time_of(burst) - *stamped;
    if (s.stamp_error || std::abs(error - d_last_stamp_error) < 2)
        s.stamp_error = error;
    d_last_stamp_error = error;
}

void burst_follower::take_upset(stream_pair& s, int64_t delay)
{
    const upset cause = *std::exchange(d_upset, {});
    const int64_t now = s.tx_time(s.position, delay);
    if (cause != upset::found)
        d_timer.leave_next_turn();
    d_recoveries.reset();
    d_scanned = s.position;
    if (s.seeking)
        return;
    // There is no telling which untimed bursts a loss has taken.
    const auto next = s.bursts.lower_bound(d_next);
    if (cause == upset::loss && d_gap_seen && next != s.bursts.end() &&
        !(s.stamp_error && s.stamped_time(next->second)) &&
        s.tx.time_of(next->first).whole < now) {
        const int64_t since = s.tx.time_of(next->first).whole + delay;
        start_seeking(s, next->first, s.position);
        d_sought_since = since;
        return;
    }
    const int64_t index = s.tx.index_at(now);
    d_next = index + s.tx.is_placed(index);
    d_sought.reset(), d_resume.reset();
    // With no path and no bursts, there is nothing to time and nothing to time it by.
    const bool any_burst = !s.bursts.empty() && s.bursts.begin()->first <= index;
    if (s.tx.is_placed(index) && (any_burst || d_timer.has_reference()))
        d_resume = index;
}

void burst_follower::offer(const delay_tracker::example& example, int64_t index)
{
    if (!d_sought && (!in_bursts() || index > d_taught_at + (1 << 17)))
        d_timer.replace_reference(example.tx, example.rx);
}

} // namespace gr::fdsic::kernel
