// A block that decides for itself when it has enough input.
//
// forecast() cannot say "48 samples more than I will use, unless the stream has ended",
// nor "nothing until a message comes". So these blocks ask for nothing, and wait here
// instead.
#pragma once

#include "message_block.h"
#include <gnuradio/block_detail.h>
#include <gnuradio/buffer.h>
#include <gnuradio/buffer_reader.h>

namespace gr::fdsic {

class stream_block : public message_block
{
public:
    void forecast(int, gr_vector_int& required) override
    {
        std::fill(required.begin(), required.end(), 0);
    }

    // After lock() and unlock() the streams carry on. After stop() they begin again.
    bool start() override
    {
        if (d_streams.lock() != detail())
            reset();
        d_streams = detail();
        return true;
    }

protected:
    stream_block()
    {
        // Port by port, since the call for all of them writes to stdout.
        for (int port = 0; port < output_signature()->max_streams(); port++)
            set_min_output_buffer(port, BUFFER_SAMPLES);
    }

    virtual void reset() = 0;

    // True when the `available` items that this call was given are the input's last.
    bool is_last(int port, int available)
    {
        const auto reader = detail()->input(port);
        const gr::thread::scoped_lock lock(*reader->mutex());
        return reader->done() && reader->items_available() == available;
    }

    // Both also return when a message arrives, and when the flowgraph is stopped.
    void wait_for_input(int microseconds)
    {
        auto& thread = detail()->d_tpb;
        wait(thread.input_changed, thread.input_cond, microseconds);
    }
    void wait_for_space(int microseconds)
    {
        auto& thread = detail()->d_tpb;
        wait(thread.output_changed, thread.output_cond, microseconds);
    }

    // The tags of this call's items [first, end), in order, with offsets counted from
    // item 0.
    std::vector<tag_t> tags_between(int port, int64_t first, int64_t end)
    {
        // unlock() zeroes the reader's and the writer's counts with items still between
        // them, so nitems_read() may not be the offset that the writer knew item 0 by.
        const auto reader = detail()->input(port);
        int64_t origin = history() - 1;
        {
            const gr::thread::scoped_lock lock(*reader->mutex());
            origin += reader->buffer()->nitems_written() - reader->items_available();
        }
        std::vector<tag_t> tags;
        if (origin + end > 0)
            get_tags_in_range(
                tags, port, std::max<int64_t>(origin + first, 0), origin + end);
        for (tag_t& t : tags)
            t.offset -= origin;
        std::stable_sort(tags.begin(), tags.end(), tag_t::offset_compare);
        return tags;
    }

    void forward(const std::vector<tag_t>& tags, int port)
    {
        for (tag_t t : tags) {
            t.offset += nitems_written(port);
            add_item_tag(port, t);
        }
    }

private:
    // The smallest that keeps wake-ups rare; larger ones fall out of the cache.
    static constexpr int BUFFER_SAMPLES = 1 << 16;

    void
    wait(const bool& changed, gr::thread::condition_variable& condition, int microseconds)
    {
        gr::thread::scoped_lock lock(detail()->d_tpb.mutex);
        if (!changed)
            condition.timed_wait(lock, boost::posix_time::microseconds(microseconds));
    }

    std::weak_ptr<block_detail> d_streams;
};

} // namespace gr::fdsic
