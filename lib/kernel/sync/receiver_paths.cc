#include "kernel/sync/receiver_paths.h"

namespace gr::fdsic::kernel {

void receiver_paths::survey(stream_pair& s, const signal& tx, int64_t first, int lag)
{
    d_paths.clear();
    for (int j = 0; j < s.rx.channels(); j++) {
        const search_result peak = search_delay(
            tx, s.read_rx(j, first, tx.size() - 2 * REACH), REACH, prefer::nearest);
        if (peak.outcome == search_result::found)
            d_paths.push_back(
                { j, lag + int(peak.delay), { peak.gain, peak.coherence } });
    }
    std::stable_sort(d_paths.begin(), d_paths.end(), [](auto& a, auto& b) {
        return a.usual.coherence > b.usual.coherence;
    });
}

int receiver_paths::count_from_earliest()
{
    int earliest = 0;
    for (const path& p : d_paths)
        earliest = std::min(earliest, p.lag);
    for (path& p : d_paths)
        p.lag -= earliest;
    return earliest;
}

std::optional<receiver_paths::path>
receiver_paths::still_heard(stream_pair& s, int64_t delay, int64_t first, int count) const
{
    for (const path& p : d_paths) {
        if (p.receiver == s.receiver)
            continue;
        const signal tx = s.read_tx(s.tx_time(first, delay + p.lag), count);
        const match now =
            measure_match(tx.data(), s.read_rx(p.receiver, first, count).data(), count);
        if (now.gain > 5 * now.deviation && p.usual.is_in(now))
            return p;
    }
    return {};
}

} // namespace gr::fdsic::kernel
