#include "pacer.h"

namespace gr::fdsic {

namespace {
using namespace std::chrono_literals;
using kernel::stream_pair;
using need = stream_pair::need;

// A busy machine holds a thread up for less than these.
constexpr auto PATIENCE = 250ms, UNPACED_PATIENCE = 2000ms;
// With neither input moving, they may be waiting for the output.
constexpr auto LIVE_STANDSTILL = 500ms, STANDSTILL = 1000ms, FILE_STANDSTILL = 5000ms;
// tx that rx has heard is already in our buffer, unless a block between is late.
constexpr auto BETWEEN_BURSTS = 5ms, WITHIN_A_BURST = 50ms;

constexpr int LIVE_AHEAD = 8192, LOOP_AHEAD = 4096;
constexpr int64_t BUFFERED = stream_pair::MAX_HELD / 64; // may arrive at once
constexpr int64_t LONG_BACKLOG = stream_pair::MAX_HELD / 2;

double seconds(pacer::clock::duration time)
{
    return std::chrono::duration<double>(time).count();
}
} // namespace

void pacer::watch(stream_pair& s, clock::time_point time)
{
    const snapshot now{ time, s.tx_view.end, s.rx.view.end };
    if (d_last.time == clock::time_point{})
        d_last = d_last_tx = d_last_arrival = now;
    watch_backlog(s, time);
    if (d_live != false)
        watch_wait_for_tx(s, now);
    watch_standstill(s, now);
    if (d_tx_idles)
        age_rx(s, now);
    s.limits.live = live(s);
    d_last = now;
}

// A radio's samples come in lumps, so only the pace of a whole backlog tells it from a
// file. That is judged once, since either stops when the queue is full.
void pacer::watch_backlog(const stream_pair& s, clock::time_point time)
{
    const int64_t backlog = s.rx.end() - s.position;
    if (backlog < BUFFERED)
        d_caught_up = time, d_backlog_is_paced.reset();
    if (backlog > LONG_BACKLOG && !d_backlog_is_paced)
        d_backlog_is_paced =
            d_live == true ||
            backlog - BUFFERED < 1.5 * s.clock.rate() * seconds(time - d_caught_up);
}

void pacer::watch_wait_for_tx(stream_pair& s, const snapshot& now)
{
    if (s.waiting_for != need::tx || now.tx != d_last.tx)
        d_last_tx = now;
    if (s.waiting_for != need::tx)
        return d_waiting_since.reset();
    if (d_waiting_since && s.between_bursts() && now.tx == d_last.tx)
        d_idle_wait += now.time - d_last.time;
    const snapshot& since =
        d_waiting_since ? *d_waiting_since : d_waiting_since.emplace(now);

    const auto waited = now.time - since.time;
    const double heard = now.rx - since.rx, due = s.clock.rate() * seconds(waited);
    const bool flowing = heard > 0 && !s.rx.view.is_last && s.rx.size() < s.MAX_HELD &&
                         heard < 1.5 * due + BUFFERED;
    // Without stamps, only its rate tells a radio from a pipe.
    const bool paced =
        flowing && (live(s) || (heard > 0.7 * due && heard < 1.3 * due + 1e4));
    const bool long_wait =
        waited > PATIENCE ||
        (waited > PATIENCE / 5 && s.rx.size() > s.MAX_HELD / 2 && due > s.MAX_HELD / 3);
    // One lump of rx proves nothing: its tx may be a moment behind it.
    if (heard == 0 || d_last.rx == since.rx)
        d_rx_resumed = now.time;
    const bool outruns_tx = heard > 2 * (now.tx - since.tx) && now.rx != d_last.rx &&
                            now.time - d_rx_resumed > WITHIN_A_BURST;
    if (paced && long_wait)
        s.limits.waits_for_tx = false;
    if ((paced && outruns_tx && (long_wait || (live(s) && d_idle_wait > PATIENCE))) ||
        ((live(s) || flowing) && now.time - d_last_tx.time > UNPACED_PATIENCE)) {
        d_tx_idles = true;
        s.limits.waits_for_tx = false;
        if (paced)
            s.limits.rx_ahead = std::min(s.limits.rx_ahead, LIVE_AHEAD);
    }
    if (waited > 2 * UNPACED_PATIENCE)
        d_waiting_since.reset(); // a fresh look at the pace
}

// In a relay, or any loop through our output, looking too far ahead stops both inputs.
void pacer::watch_standstill(stream_pair& s, const snapshot& now)
{
    const bool looking = s.waiting_for == need::rx_ahead || s.awaits_heard_tx ||
                         (s.waiting_for == need::tx && s.limits.waits_for_tx);
    if (!looking || now.tx != d_last.tx || now.rx != d_last.rx || now.tx == 0)
        d_last_arrival = now;
    if (now.time - d_last_arrival.time < (d_live == false ? FILE_STANDSTILL
                                          : live(s)       ? LIVE_STANDSTILL
                                                          : STANDSTILL))
        return;
    s.limits.waits_for_tx = false;
    s.limits.rx_ahead =
        std::clamp(s.limits.rx_ahead / 2, s.limits.LEAST_AHEAD, LOOP_AHEAD);
    d_last_arrival = now;
}

void pacer::age_rx(stream_pair& s, const snapshot& now)
{
    if (d_recent.empty() || now.time - d_recent.back().time > 1ms)
        d_recent.push_back(now);
    for (const snapshot& then : d_recent) {
        // The output needs a few samples more of tx than rx can have heard.
        const int64_t end =
            then.rx + (s.rx.view.is_last && then.rx == now.rx ? 4 * s.PRECURSOR : 0);
        if (now.time - then.time > BETWEEN_BURSTS)
            s.limits.idle_before = end;
        if (now.time - then.time > WITHIN_A_BURST)
            s.limits.stalled_before = end;
    }
    while (d_recent.size() > 1 && now.time - d_recent[1].time > WITHIN_A_BURST)
        d_recent.pop_front();
}

bool pacer::holds_up_a_radio(const stream_pair& s) const
{
    return d_backlog_is_paced == true && s.rx.end() - s.position > LONG_BACKLOG &&
           !s.rx.view.is_last;
}

} // namespace gr::fdsic
