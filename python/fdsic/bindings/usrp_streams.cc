// What UsrpPair needs of the buffers beside gr-uhd's blocks, which Python cannot see.

#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <gnuradio/block.h>
#include <gnuradio/block_detail.h>
#include <gnuradio/buffer.h>
#include <gnuradio/buffer_reader.h>
#include <thread>

namespace py = pybind11;
using namespace py::literals;

namespace {
using clock = std::chrono::steady_clock;

bool has_input(const gr::block& sink)
{
    const auto reader = sink.detail()->input(0);
    const gr::thread::scoped_lock lock(*reader->mutex());
    return reader->items_available() > 0 || reader->done();
}

// A sink does not tell whether it was given a length tag, so any integer may be one.
bool may_begin_untimed_packet(gr::block& sink)
{
    std::vector<gr::tag_t> tags;
    const uint64_t first = sink.nitems_read(0);
    sink.detail()->get_tags_in_range(tags, 0, first, first + 1, sink.unique_id());
    const auto is_length = [](const gr::tag_t& t) { return pmt::is_integer(t.value); };
    const auto is_time = [](const gr::tag_t& t) { return t.key == pmt::mp("tx_time"); };
    return std::any_of(tags.begin(), tags.end(), is_length) &&
           std::none_of(tags.begin(), tags.end(), is_time);
}

// A block's thread handles the messages that await it before it first calls work().
void hold_packets(gr::block& sink, double seconds)
{
    const auto end = clock::now() + std::chrono::duration<double>(seconds);
    const pmt::pmt_t port = pmt::mp("fdsic_hold");
    sink.message_port_register_in(port);
    sink.set_msg_handler(port, [&sink, end](const pmt::pmt_t&) {
        while (clock::now() < end && (!has_input(sink) || may_begin_untimed_packet(sink)))
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    sink.insert_tail(port, pmt::PMT_T);
}

bool has_room(const gr::block& source)
{
    const gr::block_detail_sptr detail = source.detail();
    if (!detail)
        return false;
    for (int port = 0; port < detail->noutputs(); port++) {
        const gr::buffer_sptr buffer = detail->output(port);
        const gr::thread::scoped_lock lock(*buffer->mutex());
        if (buffer->done() || buffer->space_available() == 0)
            return false;
    }
    return true;
}
} // namespace

void bind_usrp_streams(py::module& m)
{
    m.def(
        "hold_packets",
        [](gr::basic_block& sink, double seconds) {
            hold_packets(dynamic_cast<gr::block&>(sink), seconds);
        },
        "sink"_a,
        "seconds"_a,
        "Keeps a sink that is about to start from sending untimed, length-tagged packets "
        "for so long.");

    m.def(
        "has_room",
        [](const gr::basic_block& source) {
            return has_room(dynamic_cast<const gr::block&>(source));
        },
        "source"_a,
        py::call_guard<py::gil_scoped_release>(),
        "Whether a running source could write to all its outputs.");
}
