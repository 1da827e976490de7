// Cuts windows from aligned streams. The result does not depend on how they are chunked.
#pragma once

#include "kernel/frame.h"
#include "kernel/window/front_end.h"
#include "kernel/window/level_watch.h"
#include "kernel/window/refresh_schedule.h"
#include <list>
#include <map>

namespace gr::fdsic::kernel {

constexpr int64_t MAX_WINDOW = 1 << 22;

// The tx samples that a window holds before its own and after them, for the echoes.
constexpr int WINDOW_BEFORE = 560, WINDOW_AFTER = 112;

struct window {
    planned_window plan;
    long id;
    bool automatic;
    std::vector<std::vector<sample>> tx;
    std::vector<sample> rx;
    std::vector<double> tx_powers;
    std::vector<int64_t> breaks;
};

class window_cutter
{
public:
    // Automatic windows begin at `automatic_from`, or at the first tx after it.
    window_cutter(refresh_schedule schedule,
                  int64_t automatic_from,
                  long first_id,
                  int transmitters);

    // A start that has passed means now.
    void request(int64_t start, int64_t length);
    // Begins the automatic schedule again at `start`. False if it is not running yet.
    bool refresh(int64_t start);
    // Window `id` gave a settled filter, so from `start` on its warm-up can be skipped.
    void relax(int64_t start, long id)
    {
        d_settled.emplace(std::max(start, d_position), id);
    }
    // The streams are discontinuous here, so the rx samples around it are left out.
    void mark_break();

    void push(channel_pointers tx, const sample* rx, int64_t count);
    // The streams have ended; `tx` is whatever of it follows rx's last sample.
    void finish(const channel_pointers& tx, int64_t count);

    int64_t position() const { return d_position; }
    long next_id() const { return d_next_id; }

    std::vector<window> complete; // for the caller to take
    // The same: for a sample, the id of a window, and whether that is automatic.
    std::multimap<int64_t, std::pair<long, bool>> due;

private:
    // What is kept of one tx.
    struct source {
        std::array<sample, WINDOW_BEFORE> history{};
        power_meter meter;
        level_watch level;
        onset_watch onset;
    };

    void open(const channel_pointers& tx, planned_window plan, bool automatic);
    void restart(bool requested);
    void end_block();
    void remember(const channel_pointers& tx);
    int64_t open_due_windows(const channel_pointers& tx, int64_t count);
    void collect(const channel_pointers& tx, const sample* rx, int64_t count);

    refresh_schedule d_schedule;
    int64_t d_automatic_from, d_refresh_at = NEVER;
    std::multimap<int64_t, long> d_settled;
    long d_warm_up_id = 0; // of the running warm-up's first window, until it is skipped
    std::multimap<int64_t, int64_t> d_requests; // start, length
    std::list<window> d_open;
    long d_next_id;

    int64_t d_position = 0, d_remembered = 0, d_last_break = -MARGIN;
    std::vector<source> d_sources;
};

} // namespace gr::fdsic::kernel
