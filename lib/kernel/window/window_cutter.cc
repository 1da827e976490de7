#include "kernel/window/window_cutter.h"

#include <cmath>

namespace gr::fdsic::kernel {

namespace {
// Outside windows, and once the history is long, tx power is read from one block in 64.
constexpr int64_t MEASURED_IN_FULL = 1 << 17, MEASURED_EVERY = 64;

void mark_unusable(std::vector<sample>& samples)
{
    std::replace_if(
        samples.begin(),
        samples.end(),
        [](sample s) { return !is_usable(s); },
        sample(NAN, NAN));
}
} // namespace

window_cutter::window_cutter(refresh_schedule schedule,
                             int64_t automatic_from,
                             long first_id,
                             int transmitters)
    : d_schedule(schedule),
      d_automatic_from(automatic_from),
      d_next_id(first_id),
      d_sources(transmitters)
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

// `tx` is at the present position, and what lies between the history and it is still
// there.
void window_cutter::remember(const channel_pointers& tx)
{
    const int64_t passed = d_position - std::exchange(d_remembered, d_position);
    const int64_t fresh = std::min<int64_t>(passed, WINDOW_BEFORE);
    for (size_t a = 0; a < d_sources.size() && fresh > 0; a++) {
        auto& history = d_sources[a].history;
        std::copy(tx[a] - fresh,
                  tx[a],
                  std::copy(history.begin() + fresh, history.end(), history.begin()));
    }
}

void window_cutter::open(const channel_pointers& tx, planned_window plan, bool automatic)
{
    remember(tx);
    window& w = d_open.emplace_back(
        window{ plan, d_next_id++, automatic, {}, {}, {}, { d_last_break } });
    w.rx.reserve(plan.length);
    for (const source& s : d_sources)
        w.tx.emplace_back(s.history.begin(), s.history.end())
            .reserve(WINDOW_BEFORE + plan.length + WINDOW_AFTER);
}

// An automatic window that straddles the change would teach nothing useful.
void window_cutter::restart(bool requested)
{
    const size_t open = d_open.size();
    d_open.remove_if([&](const window& w) {
        return w.automatic && d_position < w.plan.start + w.plan.length;
    });
    d_schedule.restart(d_position, requested || d_open.size() < open);
    d_warm_up_id = d_next_id;
}

// Returns how many of the `count` samples come before the next window opens.
int64_t window_cutter::open_due_windows(const channel_pointers& tx, int64_t count)
{
    while (!d_settled.empty() && d_settled.begin()->first == d_position) {
        if (d_settled.extract(d_settled.begin()).mapped() >= d_warm_up_id) {
            d_schedule.relax(d_position);
            d_warm_up_id = std::numeric_limits<long>::max();
        }
    }
    if (d_refresh_at == d_position) {
        d_refresh_at = NEVER;
        restart(true);
    }
    while (!d_requests.empty() && d_requests.begin()->first == d_position) {
        const int64_t length = d_requests.extract(d_requests.begin()).mapped();
        open(tx, { d_position, length, d_position + length }, false);
    }
    if (d_schedule.next_start() <= d_position) {
        int64_t silent = count;
        for (size_t a = 0; a < d_sources.size(); a++)
            silent = std::find_if(
                         tx[a], tx[a] + silent, [](sample s) { return s != sample{}; }) -
                     tx[a];
        if (silent == 0)
            open(tx, d_schedule.take(d_position), true);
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
void window_cutter::collect(const channel_pointers& tx, const sample* rx, int64_t count)
{
    for (auto w = d_open.begin(); w != d_open.end();) {
        const int64_t length = w->plan.length;
        const int64_t rx_wanted = length - w->rx.size();
        const int64_t tx_wanted = WINDOW_BEFORE + length + WINDOW_AFTER - w->tx[0].size();
        for (size_t a = 0; a < d_sources.size(); a++)
            w->tx[a].insert(w->tx[a].end(), tx[a], tx[a] + std::min(count, tx_wanted));
        if (rx && rx_wanted > 0) {
            w->rx.insert(w->rx.end(), rx, rx + std::min(count, rx_wanted));
            if (count >= rx_wanted)
                due.emplace(w->plan.due, std::pair(w->id, w->automatic));
        }
        if (tx_wanted - count <= WINDOW_AFTER - MARGIN && w->tx_powers.empty())
            for (const source& s : d_sources)
                w->tx_powers.push_back(s.meter.power());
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
        mark_unusable(w->rx);
        std::for_each(w->tx.begin(), w->tx.end(), mark_unusable);
        complete.push_back(std::move(*w));
        w = d_open.erase(w);
    }
}

void window_cutter::push(channel_pointers tx, const sample* rx, int64_t count)
{
    constexpr int64_t BLOCK = power_meter::BLOCK;
    while (count > 0) {
        // The blocks that are not measured pass in one step, and their samples stay
        // unread.
        const int64_t block = BLOCK - d_position % BLOCK, cycle = MEASURED_EVERY * BLOCK;
        const bool skips =
            block == BLOCK && d_position > MEASURED_IN_FULL && d_position % cycle;
        int64_t n = open_due_windows(
            tx, std::min(count, skips ? cycle - d_position % cycle : block));
        for (const window& w : d_open) {
            const int beyond = w.tx_powers.empty() ? MARGIN : WINDOW_AFTER;
            n = std::min(
                { n, block, w.plan.start + w.plan.length + beyond - d_position });
        }
        const bool measured = !d_open.empty() || d_position < MEASURED_IN_FULL ||
                              d_position / BLOCK % MEASURED_EVERY == 0;
        for (size_t a = 0; a < d_sources.size() && measured; a++) {
            source& s = d_sources[a];
            s.meter.add(tx[a], n), s.level.add(tx[a], n), s.onset.add(tx[a], rx, n);
        }
        collect(tx, rx, n);
        for (size_t a = 0; a < d_sources.size(); a++)
            tx[a] += n;
        rx += n, count -= n, d_position += n;

        if (d_position % BLOCK == 0)
            end_block();
    }
    remember(tx);
}

// What was learned at another power, or in a gap, says little about this one.
void window_cutter::end_block()
{
    bool anew = false;
    for (source& s : d_sources) {
        const bool stepped = s.meter.end_block(), changed = s.level.end_block(d_position);
        const bool onset = s.onset.end_block();
        if (d_position <= d_automatic_from)
            continue;
        if (changed && !stepped)
            s.meter = {};
        anew |= stepped || changed || onset;
    }
    if (anew)
        restart(false);
}

void window_cutter::finish(const channel_pointers& tx, int64_t count)
{
    sample padded[MAX_CHANNELS][WINDOW_AFTER]{};
    channel_pointers tails{};
    for (size_t a = 0; a < d_sources.size(); a++) {
        std::copy_n(tx[a], std::min<int64_t>(count, MARGIN), padded[a]);
        d_sources[a].meter.add(tails[a] = padded[a], MARGIN);
    }
    collect(tails, nullptr, WINDOW_AFTER);
    d_open.clear();
}

} // namespace gr::fdsic::kernel
