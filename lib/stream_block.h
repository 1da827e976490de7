// A block that decides for itself when it has enough input.
//
// forecast() cannot say "48 samples more than I will use, unless the stream has ended",
// nor "nothing until a message comes". So these blocks ask for nothing, and wait here
// instead.
#pragma once

#include "kernel/fft.h"
#include "message_block.h"
#include "messages.h"
#include "usrp_sinks.h"
#include <gnuradio/block_detail.h>
#include <gnuradio/buffer.h>
#include <gnuradio/buffer_reader.h>
#include <gnuradio/fft/fft.h>
#include <gnuradio/io_signature.h>
#include <optional>
#include <thread>
#include <utility>

namespace gr::fdsic {

// The last port may carry marks: a byte for each sample, which is there only for its
// tags.
inline io_signature::sptr sample_ports(int ports, bool and_marks = false)
{
    std::vector<int> sizes(ports, sizeof(gr_complex));
    sizes.resize(ports + and_marks, 1);
    return io_signature::makev(sizes.size(), sizes.size(), sizes);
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
        // The scheduler's own conditions: nothing else is woken when a buffer changes.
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
            set_min_output_buffer(port, kernel::BUFFER_SAMPLES);
        set_tag_propagation_policy(TPP_DONT);
        kernel::share_fft_planner(fft::planner::mutex());
    }

    virtual void reset() = 0;
    virtual void resume() = 0;
    std::vector<int> d_unread; // in the input buffers when the block last stopped

    // What a call of general_work() has been given, after the history. Each begins so.
    kernel::input_ports open_ports(const gr_vector_const_void_star& in,
                                   const gr_vector_int& available)
    {
        kernel::input_ports ports;
        const int past = history() - 1;
        for (size_t port = 0; port < in.size(); port++) {
            const auto [items, done] = input_state(port);
            d_seen[port] = { available[port], done && items == available[port] };
            const int count = available[port] - past;
            ports.push_back({ static_cast<const gr_complex*>(in[port]) + past,
                              count,
                              d_seen[port].second,
                              tags_before(port, count) });
        }
        return ports;
    }

    static std::vector<gr_complex*> samples_in(const gr_vector_void_star& out)
    {
        std::vector<gr_complex*> ports;
        for (void* port : out)
            ports.push_back(static_cast<gr_complex*>(port));
        return ports;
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

    // Indices count from the first sample that this call puts out. From `end` on, tags
    // are left.
    void forward(const kernel::stream_tags& tags, int port, int64_t end = INT64_MAX)
    {
        for (const kernel::stream_tag& t : tags)
            if (t.index < end)
                add_item_tag(port, to_tag(t, nitems_written(port) + t.index));
    }

private:
    struct wait_request {
        int microseconds = 0;
        std::optional<int> space;
        long messages = 0;
        bool deaf = false;
    };

    kernel::stream_tags tags_before(int port, int64_t end)
    {
        // unlock() also drops a block's history, after which item 0 is not at
        // nitems_read().
        const auto reader = detail()->input(port);
        int64_t origin = history() - 1;
        {
            const gr::thread::scoped_lock lock(*reader->mutex());
            origin += reader->buffer()->nitems_written() - reader->items_available();
        }
        std::vector<tag_t> found;
        if (end > 0 && origin + end > 0)
            get_tags_in_range(found, port, std::max<int64_t>(origin, 0), origin + end);
        std::stable_sort(found.begin(), found.end(), tag_t::offset_compare);
        kernel::stream_tags tags;
        for (const tag_t& t : found)
            tags.push_back(from_tag(t, t.offset - origin));
        return tags;
    }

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
