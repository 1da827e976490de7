#include "kernel/sync/stream_pair.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

void stream_pair::take_tx(int64_t end)
{
    const int64_t first = tx.samples.end();
    if (end = std::min(end, tx_view.end); first >= end)
        return;
    if (tx_turn == 0)
        return tx.samples.push(tx_head + (first - tx_view.first), end - first);
    // In whole tiles, so that no sample depends on where the stream was cut.
    for (int64_t tile = first / TILE * TILE; tile < end; tile += TILE) {
        const int64_t from = std::max(tile, first),
                      count = std::min(tile + TILE, end) - from;
        sample phasor[TILE], moved[TILE]{};
        std::copy_n(tx_head + (from - tx_view.first), count, moved + (from - tile));
        fill_phasor(phasor, TILE, std::polar(1.0, tx_turn * tile), tx_turn);
        each_pack(0, TILE, [&](int i) {
            (pack::at(moved, i) * pack::at(phasor, i)).put(moved, i);
        });
        tx.samples.push(moved + (from - tile), count);
    }
}

std::optional<sample_time> stream_pair::stamped_time(const burst_start& burst) const
{
    const auto time = burst.stamp ? clock.time_of(*burst.stamp) : std::nullopt;
    return time ? std::optional(*time + burst.stamp_age) : std::nullopt;
}

bool stream_pair::between_bursts() const
{
    return tx_view.end == burst_end || bursts.count(tx_view.end);
}

int64_t stream_pair::burst_holding(int64_t index) const
{
    const auto after = bursts.upper_bound(index);
    return after == bursts.begin() ? 0 : std::prev(after)->first;
}

bool stream_pair::gives_up_on_tx() const
{
    // The output needs PRECURSOR samples more than rx can have heard.
    return position + PRECURSOR <
           (between_bursts() ? limits.idle_before : limits.stalled_before);
}

// A timed burst airs at its stamp. Any other is taken to follow on, until it is sought.
void stream_pair::plan(int64_t before_time, int64_t before_index)
{
    for (auto it = bursts.lower_bound(d_planned);
         !seeking && it != bursts.end() &&
         it->first < std::min(before_index, tx.samples.end());
         ++it) {
        const auto& [index, burst] = *it;
        const sample_time following = tx.time_of(index);
        const bool paused = tx.withholding();
        if (!paused && index > 0 && following.whole >= before_time)
            break;
        const auto stamped = stamp_error ? stamped_time(burst) : std::nullopt;
        // A radio ignores stamps within a burst, and those may well be rounded.
        if (stamped && (index == 0 || *stamped + *stamp_error - following >= 1))
            tx.place(index, *stamped + *stamp_error, tx.last_turn());
        else if (paused)
            tx.place(index, { d_paused_until, following.fraction }, tx.last_turn());
        d_planned = index + 1;
    }
}

void stream_pair::move_grid(int64_t time, double fraction)
{
    if (!tx.withholding())
        d_planned = std::min(d_planned, tx.reopen(time, -fraction));
}

int64_t stream_pair::reach_tx(int64_t time)
{
    while (!seeking) {
        if (tx.withholding())
            take_tx(tx.samples.end() + 1);
        plan(time, ENDLESS);
        const int64_t known =
            tx.withholding() ? d_paused_until : tx.time_of(tx.samples.end()).whole;
        if (known >= time)
            break;
        if (tx.samples.end() == tx_view.end)
            return tx_view.is_last ? time : known;
        take_tx(tx.samples.end() + time - known);
    }
    return time;
}

int64_t stream_pair::reach_tx_or_pause(int64_t time, int64_t now)
{
    const int64_t known = reach_tx(time);
    if (known > now + PRECURSOR || !gives_up_on_tx())
        return known;
    const int64_t end = tx.samples.end();
    const int64_t old_enough =
        between_bursts() ? limits.idle_before : limits.stalled_before;
    bursts[end].after_pause = true;
    d_planned = std::min(d_planned, end);
    tx.withhold(end);
    return d_paused_until = std::min(time, now + old_enough - position);
}

bool stream_pair::await_tx(int64_t time)
{
    waiting_for = need::tx;
    return reach_tx(time) == time || !limits.waits_for_tx || gives_up_on_tx();
}

bool stream_pair::await_heard_tx(int64_t time)
{
    waiting_for = need::tx;
    awaits_heard_tx = reach_tx(time) < time && !gives_up_on_tx() &&
                      limits.rx_ahead > limits.LEAST_AHEAD;
    return !awaits_heard_tx;
}

bool stream_pair::await_tx_index(int64_t end)
{
    waiting_for = need::tx;
    take_tx(end);
    return tx.samples.end() >= end || tx_view.is_last || !limits.waits_for_tx ||
           gives_up_on_tx();
}

int64_t stream_pair::next_gap(int64_t before) const
{
    const rx_stamp* last = nullptr;
    for (const rx_stamp& s : stamps) {
        if (s.index >= before)
            break;
        const auto time = clock.time_of(s.stamp);
        const double jump =
            last   ? clock.periods(last->stamp, s.stamp) - (s.index - last->index)
            : time ? *time - sample_time{ s.index + lost }
                   : 0;
        if (s.index > position && jump >= stamp_tolerance)
            return s.index;
        last = &s;
    }
    return before;
}

std::optional<signal> stream_pair::await_rx(int64_t first, int64_t count)
{
    int64_t end = next_gap(first + count);
    if (rx.view.is_last)
        end = std::min(end, rx.view.end);
    waiting_for = need::rx_ahead;
    if (std::max(rx.end(), rx.view.end) < end) {
        rx.take(end);
        return {};
    }
    return read_rx(receiver, first, std::max<int64_t>(end - first, 0));
}

signal stream_pair::read_rx(int channel, int64_t first, int64_t count) const
{
    signal samples(count);
    rx.read(channel, first, samples.size(), samples.data());
    centre(samples);
    return samples;
}

signal stream_pair::read_tx(int64_t time, int64_t count) const
{
    signal samples(count);
    tx.read(time, count, samples.data());
    zero_unusable(samples);
    return samples;
}

void stream_pair::drop_tx_before(int64_t index)
{
    tx.drop_before(index);
    tx_stamps.erase(tx_stamps.begin(), tx_stamps.lower_bound(position));
    while (bursts.size() > 1 && std::next(bursts.begin())->first <= tx.samples.begin())
        bursts.erase(bursts.begin());
}

} // namespace gr::fdsic::kernel
