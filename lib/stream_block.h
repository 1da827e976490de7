// A block that decides for itself when it has enough input.
//
// forecast() cannot say "48 samples more than I will use, unless the stream has ended",
// nor "nothing until a message comes". So these blocks ask for nothing, and wait here
// instead.
#pragma once

#include "kernel/frame.h"
#include "message_block.h"
#include "usrp_sinks.h"
#include <gnuradio/block_detail.h>
#include <gnuradio/buffer.h>
#include <gnuradio/buffer_reader.h>
#include <gnuradio/io_signature.h>
#include <optional>
#include <thread>
#include <utility>

namespace gr::fdsic {

// The ports for every tx and then every rx.
inline io_signature::sptr channel_ports(int tx_channels, int rx_channels)
{
    for (const int channels : { tx_channels, rx_channels })
        if (channels < 1 || channels > kernel::MAX_CHANNELS)
            throw std::invalid_argument(
                "there are 1 to 8 channels of tx and of rx, not " +
                std::to_string(channels));
    const int ports = tx_channels + rx_channels;
    return io_signature::make(ports, ports, sizeof(gr_complex));
}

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
        if (has_msg_port(pmt::mp("async_msgs")))
            outlive_usrp_sinks(*this);
        return true;
    }

    // The scheduler records each buffer's size as a maximum, and would next time allocate
    // only its default.
    bool stop() override
    {
        for (int port = 0; port < output_signature()->max_streams(); port++)
            set_max_output_buffer(port, -1);
        for (size_t port = 0; port < d_unread.size(); port++)
            d_unread[port] = input_state(port).first;
        return true;
    }

protected:
    stream_block() : d_unread(input_signature()->max_streams()), d_seen(d_unread.size())
    {
        // Port by port, since the call for all of them writes to stdout.
        for (int port = 0; port < output_signature()->max_streams(); port++)
            set_min_output_buffer(port, BUFFER_SAMPLES);
    }

    virtual void reset() = 0;
    virtual void resume() = 0;
    std::vector<int> d_unread; // in the input buffers when the block last stopped

    // True when the `available` items that this call was given are the input's last.
    // Every call of general_work() asks this of every input.
    bool is_last(int port, int available)
    {
        const auto [items, done] = input_state(port);
        d_seen[port] = { available, done && items == available };
        return d_seen[port].second;
    }

    // The inputs from `first` on go in step, and end with the shortest. Returns how many
    // items they all have, and whether those are the last.
    std::pair<int, bool> in_step(int first, const gr_vector_int& available)
    {
        const int count = *std::min_element(available.begin() + first, available.end());
        bool ended = false;
        for (size_t port = first; port < available.size(); port++)
            ended |= is_last(port, available[port]) && available[port] == count;
        return { count, ended };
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
        if (request.messages != messages_handled())
            return true;
        if (request.space)
            return *request.space != free_space();
        for (size_t port = 0; port < d_seen.size(); port++)
            if (d_seen[port] != input_state(port))
                return true;
        return false;
    }

    wait_request d_wait;
    std::vector<std::pair<int, bool>> d_seen;
    std::weak_ptr<block_detail> d_streams;
};

} // namespace gr::fdsic
