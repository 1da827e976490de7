// Every receiver's samples, which share their indices, as far as they have arrived.
#pragma once

#include "kernel/sync/sample_queue.h"

namespace gr::fdsic::kernel {

// The part of an input stream that one call of work() can see.
struct input_view {
    int64_t first = 0, end = 0; // indices in the stream
    bool is_last = false;
};

// Samples are queued only while a look needs more than the view, or they are held up.
class rx_streams
{
public:
    explicit rx_streams(int channels) : heads(channels), d_queues(channels) {}

    input_view view;
    std::vector<const sample*> heads; // each receiver's sample at view.first

    int channels() const { return d_queues.size(); }
    int64_t begin() const { return d_queues[0].begin(); }
    int64_t end() const { return d_queues[0].end(); }
    int64_t size() const { return d_queues[0].size(); }

    // Queues what the view has before `index`.
    void take(int64_t index)
    {
        const int64_t first = end(), count = std::min(index, view.end) - first;
        for (int j = 0; j < channels() && count > 0; j++)
            d_queues[j].push(heads[j] + (first - view.first), count);
    }

    // From the queue as far as that goes, and then from the view.
    void read(int channel, int64_t first, int64_t count, sample* out) const
    {
        const int64_t queued = std::clamp<int64_t>(end() - first, 0, count);
        d_queues[channel].read(first, queued, out);
        if (queued < count)
            std::copy_n(heads[channel] + (first + queued - view.first),
                        count - queued,
                        out + queued);
    }

    void drop_before(int64_t index)
    {
        for (sample_queue& queue : d_queues)
            queue.drop_before(index);
    }

private:
    std::vector<sample_queue> d_queues;
};

} // namespace gr::fdsic::kernel
