// GNU Radio only logs the exception that ends a block's thread, so that is where to hear
// it.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <deque>
#include <gnuradio/basic_block.h>
#include <gnuradio/block_registry.h>
#include <gnuradio/logger.h>
#include <mutex>
#include <spdlog/sinks/base_sink.h>

namespace py = pybind11;

namespace {
constexpr size_t MOST_KEPT = 256;

class dead_thread_log : public spdlog::sinks::base_sink<std::mutex>
{
public:
    std::deque<std::string> messages()
    {
        const std::lock_guard lock(mutex_);
        return d_messages;
    }

private:
    void sink_it_(const spdlog::details::log_msg& message) override
    {
        const std::string name(message.logger_name.begin(), message.logger_name.end());
        if (name != "thread_body_wrapper")
            return;
        d_messages.emplace_back(message.payload.begin(), message.payload.end());
        if (d_messages.size() > MOST_KEPT)
            d_messages.pop_front();
    }

    void flush_() override {}

    std::deque<std::string> d_messages;
};
} // namespace

void bind_dead_threads(py::module& m)
{
    // The log names a block by its identifier, and a flowgraph's list of edges by its
    // alias.
    m.def("identifier_of", [](const std::string& alias) {
        return global_block_registry.block_lookup(pmt::mp(alias))->identifier();
    });

    m.def(
        "dead_threads",
        [] {
            static const auto log = [] {
                auto sink = std::make_shared<dead_thread_log>();
                gr::logging::singleton().add_default_sink(sink);
                return sink;
            }();
            py::list messages;
            for (const std::string& message : log->messages())
                messages.append(py::bytes(message));
            return messages;
        },
        "What GNU Radio has logged of threads that died since the first call, oldest "
        "first.");
}
