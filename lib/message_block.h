// A block whose message handlers may throw: a bad message is logged and dropped.
#pragma once

#include <gnuradio/block.h>
#include <utility>

namespace gr::fdsic {

class message_block : virtual public gr::block
{
protected:
    void handle(const char* port, std::function<void(const pmt::pmt_t&)> handler)
    {
        message_port_register_in(pmt::mp(port));
        set_msg_handler(pmt::mp(port), [this, port, handler](const pmt::pmt_t& message) {
            d_handled++;
            try {
                handler(message);
            } catch (const std::exception& error) {
                d_logger->warn("dropped a {} message: {}", port, error.what());
            }
        });
    }

    void handle_queued(const pmt::pmt_t& port)
    {
        while (const pmt::pmt_t message = delete_head_nowait(port))
            dispatch_msg(port, message);
    }

    // Empties the list.
    void log(std::vector<std::string>& warnings)
    {
        for (const std::string& warning : std::exchange(warnings, {}))
            d_logger->warn("{}", warning);
    }

    long messages_handled() const { return d_handled; }

private:
    long d_handled = 0;
};

} // namespace gr::fdsic
