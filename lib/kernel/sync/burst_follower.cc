#include "kernel/sync/burst_follower.h"

#include "kernel/sync/transform.h"
#include <algorithm>

namespace gr::fdsic::kernel {

int burst_follower::longest_piece(const stream_pair& s)
{
    return std::min(LONGEST, s.limits.rx_ahead / 2);
}

int burst_follower::scan_length(const stream_pair& s, int length)
{
    return std::min(transform_size(2 * length), s.limits.rx_ahead);
}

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
    if (!s.await_tx_index(first + longest + piece::AFTER))
        return {};
    const auto next = s.bursts.upper_bound(first);
    const int64_t end =
        std::min(next == s.bursts.end() ? ENDLESS : next->first, s.tx.samples.end());
    piece p{ s.burst_holding(first),
             first,
             int(std::clamp<int64_t>(end - first, 0, longest)),
             {},
             {} };
    p.tx = s.tx.excerpt(
        first - piece::BEFORE, piece::BEFORE + p.length + piece::AFTER, p.burst, end);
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
    const auto is_zero = [](sample value) { return value == 0.0f || !is_usable(value); };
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
    if (!s.await_tx_index(*index + longest_piece(s) + piece::AFTER))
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
    if (s.burst_holding(first) > index)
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
    auto head = cut(s, first, std::min(longest, room));
    if (!head)
        return event::waiting;
    piece& p = *head;
    if (p.length < SHORTEST)
        return settle();

    const auto is_missing = [&] {
        return tracker.usual().is_missing_from(
            as_planned(*rx, std::min(p.length, 4 * GLANCE)));
    };
    if (timed || resumed) {
        const match here = measure_match(
            p.expected() - std::lround(d_timer.drift()), &(*rx)[at - from], p.length);
        if (here.gain > 5 * here.deviation &&
            (here.gain > 0.5 * gain(tracker) || !is_missing()))
            return accept(s, tracker, p, *rx, from, at - from);
    }
    const int places =
        timed || resumed
            ? 2 * EARLY
            : std::max<int>(rx->size() - p.length - burst_guard(p.length), 2 * EARLY);
    if (const auto found = find(p, p.length, *rx, places, gain(tracker)))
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

// The piece begins at rx[at].
burst_follower::event burst_follower::accept(stream_pair& s,
                                             delay_tracker& tracker,
                                             const piece& p,
                                             const signal& rx,
                                             int64_t rx_first,
                                             int at)
{
    const int length = std::min<int>(p.length, rx.size() - at);
    const match raw = measure_match(&p.tx[piece::BEFORE],
                                    &rx[at],
                                    tracker.heard() ? std::min(length, GLANCE) : length);
    s.plan_through(p.first);
    const sample_time planned = s.tx.time_of(p.first);
    const bool was_placed = s.tx.is_placed(p.first);
    if (!tracker.heard()) {
        tracker.lock(rx_first + at + s.lost - planned.whole, raw);
        if (s.rx.channels() > 1) {
            signal padded(length + 2 * receiver_paths::REACH);
            std::copy_n(&p.tx[piece::BEFORE], length, &padded[receiver_paths::REACH]);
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
    const int64_t start = rx_first + at;
    const int lead = std::clamp<int64_t>(start - s.position, 0, p.AROUND);
    const int count = lead + std::min<int>(length + p.AROUND, rx.size() - at);
    place(s,
          p,
          { time, -lead, s.read_rx(s.receiver, start - lead, count), {} },
          moved ? std::nullopt : std::optional(planned));
    if (!d_resume && p.burst > 0) {
        const bool back_to_back = followed_on && !moved &&
                                  s.tx.run_start(p.burst) < p.burst &&
                                  !s.bursts[p.burst].after_pause;
        d_back_to_back = back_to_back ? d_back_to_back + 1 : 0;
        d_gap_seen = in_bursts() && (d_gap_seen || moved);
    }
    judge_stamp(s, p.burst);
    if (const int step = d_timer.drift() > 0 ? 1 : -1;
        std::abs(d_timer.drift()) > SLIDES_AT)
        tracker.shift(step), d_timer.slide(step);
    s.seeking = false;
    s.replan_after(p.first);
    d_next = p.first + 1;
    d_taught_at = p.first;
    d_resume.reset(), d_sought.reset();
    d_recoveries.relax(512), d_failed_recoveries = 0;
    return moved && s.tx.time_of(p.burst).whole < now ? event::joined_late : event::none;
}

// The piece stays where it is `planned` unless rx shows otherwise.
void burst_follower::place(stream_pair& s,
                           const piece& p,
                           heard_piece heard,
                           std::optional<sample_time> planned)
{
    const sample_time found{ heard.time };
    const sample_time guess =
        planned.value_or(sample_time{ heard.time, s.tx.time_of(p.first).fraction });
    s.tx.withhold(p.burst);
    const int64_t first = heard.time + heard.first;
    const int reach = d_timer.echo_reach() + RESAMPLER_REACH;
    if (s.tx.is_placed(s.tx.index_at(first - reach)))
        heard.earlier =
            s.read_tx(first - ECHO_TAIL, ECHO_TAIL + p.AROUND + reach + ECHO_LEAD);
    const auto [delay, turn] = d_timer.time(p, std::move(heard), guess - found, !planned);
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

void burst_follower::offer(aligned_example example, int64_t index)
{
    if (!d_sought && (!in_bursts() || index > d_taught_at + (1 << 17)))
        d_timer.replace_reference(std::move(example));
}

} // namespace gr::fdsic::kernel
