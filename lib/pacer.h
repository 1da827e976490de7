// Watches the wall clock, to tell a file that is slow from a radio that will not wait.
#pragma once

#include "kernel/sync/stream_pair.h"
#include <chrono>

namespace gr::fdsic {

// A file is waited for, which keeps the output repeatable. Patience is lowered only on
// proof that waiting stops rx, and then for good.
class pacer
{
public:
    using clock = std::chrono::steady_clock;

    // With no word on `live`, time stamps say so, and so does rx arriving at its rate.
    explicit pacer(std::optional<bool> live) : d_live(live) {}

    // After each run: sets the streams' limits.
    void watch(kernel::stream_pair& s, clock::time_point now);

    // The flowgraph stood still, which proves nothing.
    void resume() { d_last = {}, d_waiting_since.reset(); }

    bool live(const kernel::stream_pair& s) const
    {
        return d_live.value_or(s.clock.started() || d_tx_idles);
    }
    // Half of the queue has filled, and no faster than a radio would fill it.
    bool holds_up_a_radio(const kernel::stream_pair& s) const;

private:
    struct snapshot {
        clock::time_point time;
        int64_t tx = 0, rx = 0; // samples that had arrived
    };

    void watch_backlog(const kernel::stream_pair& s, clock::time_point time);
    void watch_wait_for_tx(kernel::stream_pair& s, const snapshot& now);
    void watch_standstill(kernel::stream_pair& s, const snapshot& now);
    void age_rx(kernel::stream_pair& s, const snapshot& now);

    std::optional<bool> d_live;
    bool d_tx_idles = false; // proved: rx goes on while tx does not
    std::optional<snapshot> d_waiting_since;
    snapshot d_last, d_last_tx, d_last_arrival;
    clock::duration d_idle_wait{}; // between bursts, in all
    clock::time_point d_caught_up, d_rx_resumed;
    std::optional<bool> d_backlog_is_paced; // once it has become long
    std::deque<snapshot> d_recent;
};

} // namespace gr::fdsic
