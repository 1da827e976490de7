// How a burst_follower finds a burst that is not where it was planned. burst_follower.cc
// has how it places one.
#include "kernel/sync/burst_follower.h"

namespace gr::fdsic::kernel {

// A frequency offset that is not yet known hides a long piece, but not its head.
std::optional<int>
burst_follower::find(piece& p, int length, const signal& rx, int places, double gain)
{
    constexpr int HEAD = 512; // shows under an offset of 1/2000 of the sample rate
    const auto found = find_burst(p.expected(), length, rx, places, gain);
    if (found || d_timer.knows_offset(length) || length <= HEAD)
        return found;
    const auto head = find_burst(p.expected(), HEAD, rx, places, gain);
    if (!head || *head + length > int(rx.size()))
        return {};
    const double turn = turn_between(p.expected(), &rx[*head], length);
    if (turn == 0)
        return {};
    piece turned = p;
    turned.heard = turned_back(p.heard, -turn), turned.turn += turn;
    const auto at = find_burst(turned.expected(), length, rx, places, gain);
    if (at)
        p = std::move(turned), d_timer.assume_offset(p.turn);
    return at;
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
    if (const auto at = find(*d_sought, length, *rx, places, gain(tracker)))
        return accept(s, tracker, piece(*d_sought), *rx, d_scanned, *at);
    for (int k = 1; k < s.rx.channels() && !tracker.heard(); k++) {
        const int other = (s.receiver + k) % s.rx.channels();
        const signal there = s.read_rx(other, d_scanned, count);
        if (const auto at = find(*d_sought, length, there, places, 0)) {
            s.receiver = other;
            return accept(s, tracker, piece(*d_sought), there, d_scanned, *at);
        }
    }

    // Something else is on the air: the next burst, if this one was dropped, or a later.
    const loud_stretch loud = find_loud(
        *rx, 0, places - glance, glance, expected > 0 ? expected / 2 : HUGE_VAL);
    const bool unexplained = expected > 0 && loud.power > expected / 2;
    if (unexplained && d_sought->length < longest_piece(s)) {
        auto next = cut(s, index + d_sought->length, length);
        if (!next)
            return event::waiting;
        if (next->length >= SHORTEST)
            if (const auto at = find(*next, next->length, *rx, places, gain(tracker)))
                return accept(s, tracker, *next, *rx, d_scanned, *at);
    }
    back_off& recoveries = unexplained ? d_recoveries : d_quiet_recoveries;
    if (recoveries.is_due(d_scanned) && loud.power > 0 &&
        d_scanned > 2 * tracker.SEARCH_LENGTH * !tracker.heard()) {
        if (const auto outcome = recover(s, tracker, *rx, loud.at))
            return *outcome;
        recoveries.used(d_scanned), d_failed_recoveries += unexplained;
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
    const int64_t from = std::max(matched, s.burst_holding(matched + length / 2));
    const int at = loud_at + from - matched;
    auto p = cut(s, from, std::min<int>(longest_piece(s), rx.size() - at));
    if (!p)
        return event::waiting;
    const int start = std::max(at - EARLY, 0);
    const auto found =
        p->length < SHORTEST
            ? std::nullopt
            : find(*p, p->length, { rx.begin() + start, rx.end() }, 2 * EARLY, 0);
    if (!found)
        return {};
    d_recoveries.reset();
    return accept(s, tracker, *p, rx, d_scanned, start + *found);
}

} // namespace gr::fdsic::kernel
