// gr-uhd's sink reads burst tags from its first input alone, and applies them to all.
#pragma once

#include "kernel/align/lane.h"
#include <utility>

namespace gr::fdsic::kernel {

// Where tx 0 begins with a burst tag, any other tx that begins with none follows its
// bursts. A coupler does not: it has a receiver's time stamp.
class burst_leader
{
public:
    explicit burst_leader(int tx_channels)
        : d_marked(tx_channels), d_unshared(tx_channels)
    {
    }

    // After every lane has been given its view and its own tags; `tags` are tx 0's.
    void share(std::vector<lane>& lanes, const stream_tags& tags)
    {
        for (size_t a = 0; a < lanes.size(); a++)
            if (const auto& s = lanes[a].streams; !d_marked[a] && s.tx_view.end > 0)
                d_marked[a] = s.bursts.count(0) || (a > 0 && s.tx_is_recorded);
        const input_view& first = lanes[0].streams.tx_view;
        for (size_t a = 1; a < lanes.size() && d_marked[0] == true; a++) {
            auto& s = lanes[a].streams;
            auto& unshared = d_unshared[a];
            if (d_marked[a] == true || (s.tx_view.is_last && s.tx_view.end == 0)) {
                unshared.clear();
                continue;
            }
            unshared.insert(unshared.end(), tags.begin(), tags.end());
            if (!d_marked[a])
                continue;
            for (const stream_tag& t : std::exchange(unshared, {}))
                if (t.key != tag::RX_TIME)
                    lanes[a].add_burst_tag(t);
            // A sample must not come before its tags.
            const int64_t end = std::max(first.end, s.tx.samples.end());
            if (!first.is_last && s.tx_view.end > end)
                s.tx_view.end = end, s.tx_view.is_last = false;
        }
    }

private:
    std::vector<std::optional<bool>> d_marked; // at its first sample, once that has come
    std::vector<stream_tags> d_unshared;
};

} // namespace gr::fdsic::kernel
