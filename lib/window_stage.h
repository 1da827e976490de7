// A block that takes a window message and publishes it with more fields.
#pragma once

#include "kernel/simd.h"
#include "message_block.h"
#include "messages.h"

namespace gr::fdsic {

class window_stage : public message_block
{
public:
    // A "done" that the last run left unread would end this one at once.
    bool start() override
    {
        while (delete_head_nowait(pmt::mp("system"))) {
        }
        return true;
    }

protected:
    struct samples {
        const gr_complex* tx; // `length` + 2·MARGIN of them, from the loudest transmitter
        const gr_complex* rx;
        size_t length;
    };

    window_stage()
    {
        const pmt::pmt_t port = pmt::mp("window");
        message_port_register_out(port);
        handle("window", [this, port](const pmt::pmt_t& window) {
            message_port_pub(port, process(window, samples_of(window)));
        });
        // The scheduler may deliver upstream's "done" ahead of its last window.
        set_msg_handler(pmt::mp("system"), [this, port](const pmt::pmt_t& message) {
            handle_queued(port);
            system_handler(message);
        });
    }

    virtual pmt::pmt_t process(const pmt::pmt_t& window, const samples& s) = 0;

private:
    static samples samples_of(const pmt::pmt_t& window)
    {
        samples s;
        size_t tx_length;
        s.tx = pmt::c32vector_elements(field(window, "tx"), tx_length);
        s.rx = pmt::c32vector_elements(field(window, "rx"), s.length);
        const size_t row = s.length + 2 * kernel::MARGIN;
        const size_t loudest =
            has_field(window, "loudest") ? to_integer(field(window, "loudest")) : 0;
        if (s.length == 0 || tx_length % row != 0 || loudest >= tx_length / row)
            throw std::invalid_argument("its tx must be 96 samples longer than its rx");
        s.tx += loudest * row;
        return s;
    }
};

} // namespace gr::fdsic
