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
#include <optional>
#include <thread>
#include <utility>

namespace gr::fdsic {

class stream_block : public message_block
{
public:
    void forecast(int, gr_vector_int& required) override
    {
        std::fill(required.begin(), required.end(), 0);
        // Not in general_work(), which pins the buffers: their writers would wait too,
        // and for ever if stop() interrupted it.
        const wait_request request = std::exchange(d_wait, {});
        if (request.deaf)
            return std::this_thread::sleep_for(
                std::chrono::microseconds(request.microseconds));
        if (request.microseconds == 0 || anything_changed(request))
            return;
        auto& thread = detail()->d_tpb;
        gr::thread::scoped_lock lock(thread.mutex);
        if (!(request.space ? thread.output_changed : thread.input_changed))
            (request.space ? thread.output_cond : thread.input_cond)
                .timed_wait(lock, boost::posix_time::microseconds(request.microseconds));
    }

    // After stop() the streams begin again. After unlock() they carry on, less the
    // samples that were in the buffers: GNU Radio empties those.
    bool start() override
    {
        if (d_streams.lock() != detail())
            reset();
        else
            resume();
        d_streams = detail();
        d_wait = {};
        return true;
    }

    // The scheduler records each buffer's size as a maximum, and would next time allocate
    // only its default.
    bool stop() override
    {
        for (int port = 0; port < output_signature()->max_streams(); port++)
            set_max_output_buffer(port, -1);
        for (const int port : { 0, 1 })
            d_unread[port] = input_state(port).first;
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
    virtual void resume() = 0;
    std::array<int, 2> d_unread{}; // in the input buffers when the block last stopped

    // True when the `available` items that this call was given are the input's last.
    // Every call of general_work() asks this of both inputs.
    bool is_last(int port, int available)
    {
        const auto [items, done] = input_state(port);
        d_seen[port] = { available, done && items == available };
        return d_seen[port].second;
    }

    // For a call that did nothing: the next one is put off, unless a message arrives.
    void wait_for_input(int microseconds)
    {
        d_wait = { microseconds, {}, messages_handled() };
    }
    void wait_for_space(int microseconds, int space_seen)
    {
        d_wait = { microseconds, space_seen, messages_handled() };
    }

    // Lets input gather, where waking for each packet would cost more than the work.
    void nap(int microseconds) { d_wait = { microseconds, {}, 0, true }; }

    int free_space()
    {
        int space = std::numeric_limits<int>::max();
        for (int port = 0; port < detail()->noutputs(); port++) {
            const auto buffer = detail()->output(port);
            const gr::thread::scoped_lock lock(*buffer->mutex());
            space = std::min(space, buffer->space_available());
        }
        return space;
    }

    // The tags of this call's items [first, end), in order, with offsets counted from
    // item 0.
    std::vector<tag_t> tags_between(int port, int64_t first, int64_t end)
    {
        // unlock() also drops a block's history, after which item 0 is not at
        // nitems_read().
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
    // Smaller ones cost wake-ups; larger ones delay a recalibration that subtract asks
    // for.
    static constexpr int BUFFER_SAMPLES = 1 << 17;

    struct wait_request {
        int microseconds = 0;
        std::optional<int> space;
        long messages = 0;
        bool deaf = false;
    };

    std::pair<int, bool> input_state(int port)
    {
        const auto reader = detail()->input(port);
        const gr::thread::scoped_lock lock(*reader->mutex());
        return { reader->items_available(), reader->done() };
    }

    // The scheduler has cleared its flags since the request, so they alone could miss
    // this.
    bool anything_changed(const wait_request& request)
    {
        return request.messages != messages_handled() ||
               (request.space
                    ? *request.space != free_space()
                    : d_seen[0] != input_state(0) || d_seen[1] != input_state(1));
    }

    wait_request d_wait;
    std::array<std::pair<int, bool>, 2> d_seen;
    std::weak_ptr<block_detail> d_streams;
};

} // namespace gr::fdsic
