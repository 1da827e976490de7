#include "kernel/window/window_cutter.h"

#include <cmath>

namespace gr::fdsic::kernel {

namespace {
// Outside windows, and once the history is long, tx power is read from one block in 64.
constexpr int64_t MEASURED_IN_FULL = 1 << 17, MEASURED_EVERY = 64;
} // namespace

window_cutter::window_cutter(refresh_schedule schedule,
                             int64_t automatic_from,
                             long first_id)
    : d_schedule(schedule), d_automatic_from(automatic_from), d_next_id(first_id)
{
    d_schedule.restart(automatic_from);
}

void window_cutter::request(int64_t start, int64_t length)
{
    d_requests.emplace(std::max(start, d_position), length);
}

bool window_cutter::refresh(int64_t start)
{
    if (start < d_automatic_from)
        return false;
    d_refresh_at = std::min(d_refresh_at, std::max(start, d_position));
    return true;
}

void window_cutter::mark_break()
{
    d_last_break = d_position;
    for (window& w : d_open)
        w.breaks.push_back(d_position);
}

void window_cutter::open(planned_window plan, bool automatic)
{
    window& w = d_open.emplace_back(
        window{ plan, d_next_id++, automatic, {}, {}, 0, { d_last_break } });
    w.tx.reserve(plan.length + 2 * MARGIN);
    w.rx.reserve(plan.length);
    w.tx.assign(d_history.begin(), d_history.end());
}

// An automatic window that straddles the change would teach nothing useful.
void window_cutter::restart()
{
    d_open.remove_if([&](const window& w) {
        return w.automatic && d_position < w.plan.start + w.plan.length;
    });
    d_schedule.restart(d_position);
    d_warm_up_id = d_next_id;
}

// Returns how many of the `count` samples come before the next window opens.
int64_t window_cutter::open_due_windows(const sample* tx, int64_t count)
{
    while (!d_settled.empty() && d_settled.begin()->first == d_position) {
        if (d_settled.extract(d_settled.begin()).mapped() >= d_warm_up_id) {
            d_schedule.relax(d_position);
            d_warm_up_id = std::numeric_limits<long>::max();
        }
    }
    if (d_refresh_at == d_position) {
        d_refresh_at = NEVER;
        restart();
    }
    while (!d_requests.empty() && d_requests.begin()->first == d_position) {
        const int64_t length = d_requests.extract(d_requests.begin()).mapped();
        open({ d_position, length, d_position + length }, false);
    }
    if (d_schedule.next_start() <= d_position) {
        const int64_t silent =
            std::find_if(tx, tx + count, [](sample s) { return s != sample{}; }) - tx;
        if (silent == 0)
            open(d_schedule.take(d_position), true);
        else
            count = silent;
    }
    int64_t next = d_requests.empty() ? NEVER : d_requests.begin()->first;
    if (d_schedule.next_start() > d_position)
        next = std::min(next, d_schedule.next_start());
    if (!d_settled.empty())
        next = std::min(next, d_settled.begin()->first);
    return std::min(count, std::min(next, d_refresh_at) - d_position);
}

// `rx` is null past its end.
void window_cutter::collect(const sample* tx, const sample* rx, int64_t count)
{
    for (auto w = d_open.begin(); w != d_open.end();) {
        const int64_t length = w->plan.length;
        const int64_t rx_wanted = length - w->rx.size();
        const int64_t tx_wanted = length + 2 * MARGIN - w->tx.size();
        w->tx.insert(w->tx.end(), tx, tx + std::min(count, tx_wanted));
        if (rx && rx_wanted > 0) {
            w->rx.insert(w->rx.end(), rx, rx + std::min(count, rx_wanted));
            if (count >= rx_wanted)
                due.emplace(w->plan.due, std::pair(w->id, w->automatic));
        }
        if (count < tx_wanted || int64_t(w->rx.size()) < length) {
            ++w;
            continue;
        }
        for (const int64_t at : w->breaks) {
            const int64_t row = at - w->plan.start;
            std::fill(w->rx.begin() + std::clamp<int64_t>(row - MARGIN, 0, length),
                      w->rx.begin() + std::clamp<int64_t>(row + MARGIN, 0, length),
                      sample(NAN, NAN));
        }
        for (auto* samples : { &w->tx, &w->rx })
            std::replace_if(
                samples->begin(),
                samples->end(),
                [](sample s) { return !is_usable(s); },
                sample(NAN, NAN));
        w->tx_power = d_meter.power();
        complete.push_back(std::move(*w));
        w = d_open.erase(w);
    }
}

void window_cutter::push(const sample* tx, const sample* rx, int64_t count)
{
    constexpr int64_t BLOCK = power_meter::BLOCK;
    while (count > 0) {
        int64_t n = open_due_windows(tx, std::min(count, BLOCK - d_position % BLOCK));
        for (const window& w : d_open)
            n = std::min(n, w.plan.start + w.plan.length + MARGIN - d_position);
        if (!d_open.empty() || d_position < MEASURED_IN_FULL ||
            d_position / BLOCK % MEASURED_EVERY == 0)
            d_meter.add(tx, n), d_level.add(tx, n), d_onset.add(tx, rx, n);
        collect(tx, rx, n);

        const int64_t fresh = std::min<int64_t>(n, MARGIN);
        std::copy(d_history.begin() + fresh, d_history.end(), d_history.begin());
        std::copy_n(tx + n - fresh, fresh, d_history.end() - fresh);
        tx += n, rx += n, count -= n, d_position += n;

        if (d_position % BLOCK == 0)
            end_block();
    }
}

// What was learned at another power, or in a gap, says little about this one.
void window_cutter::end_block()
{
    const bool stepped = d_meter.end_block(), changed = d_level.end_block(d_position);
    const bool onset = d_onset.end_block();
    if (d_position <= d_automatic_from || !(stepped || changed || onset))
        return;
    if (changed && !stepped)
        d_meter = {};
    restart();
}

void window_cutter::finish(const sample* tx, int64_t count)
{
    std::array<sample, MARGIN> padded{};
    std::copy_n(tx, std::min<int64_t>(count, MARGIN), padded.begin());
    d_meter.add(padded.data(), MARGIN);
    collect(padded.data(), nullptr, MARGIN);
    d_open.clear();
}

} // namespace gr::fdsic::kernel
