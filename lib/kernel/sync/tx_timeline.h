// What was on the air at each sample time: the tx stream, with zeros between timed
// bursts.
#pragma once

#include "kernel/sync/sample_queue.h"

namespace gr::fdsic::kernel {

// An "index" counts tx samples; a "time" counts sample periods.
class tx_timeline
{
public:
    void push(const sample* in, int64_t count) { d_samples.push(in, count); }
    int64_t pushed() const { return d_samples.end(); }
    int64_t held() const { return d_samples.size(); }

    // The samples from `index` on air from `time`, or straight after the ones before them
    // if that is later. Calls come in order of index.
    void place(int64_t index, int64_t time)
    {
        burst& last = d_bursts.back();
        if (index == 0)
            last.time = time;
        else if (time > last.time + index - last.index)
            d_bursts.push_back({ index, time });
    }

    int64_t time_of(int64_t index) const
    {
        auto b =
            std::upper_bound(d_bursts.begin() + 1,
                             d_bursts.end(),
                             index,
                             [](int64_t i, const burst& next) { return i < next.index; });
        --b;
        return b->time + index - b->index;
    }

    int64_t known_until() const { return time_of(pushed()); }

    // Zeros wherever no sample is held.
    void read(int64_t time, int64_t count, sample* out) const
    {
        const int64_t end = time + count;
        for (size_t i = 0; i < d_bursts.size() && d_bursts[i].time < end; i++) {
            const int64_t shift = d_bursts[i].time - d_bursts[i].index;
            const int64_t oldest = std::max(d_bursts[i].index, d_samples.begin());
            const int64_t first = std::max(time, oldest + shift);
            const int64_t last = std::min(end, end_index(i) + shift);
            if (first >= last)
                continue;
            out = std::fill_n(out, first - time, sample{});
            d_samples.read(first - shift, last - first, out);
            out += last - first;
            time = last;
        }
        std::fill_n(out, end - time, sample{});
    }

    void drop_before(int64_t time)
    {
        while (d_bursts.size() > 1 && d_bursts[1].time <= time)
            d_bursts.pop_front();
        const burst& first = d_bursts.front();
        d_samples.drop_before(std::min(first.index + time - first.time, end_index(0)));
    }

private:
    struct burst {
        int64_t index, time;
    };

    int64_t end_index(size_t i) const
    {
        return i + 1 < d_bursts.size() ? d_bursts[i + 1].index : pushed();
    }

    sample_queue d_samples;
    std::deque<burst> d_bursts{ { 0, 0 } };
};

} // namespace gr::fdsic::kernel
