// A block that takes a window message and publishes it with more fields.
#pragma once

#include "kernel/window/stages.h"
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
    window_stage()
    {
        const pmt::pmt_t port = pmt::mp("window");
        message_port_register_out(port);
        handle("window", [this, port](const pmt::pmt_t& window) {
            message_port_pub(port, to_pmt(process(to_fields(window)), window));
        });
        // The scheduler may deliver upstream's "done" ahead of its last window.
        set_msg_handler(pmt::mp("system"), [this, port](const pmt::pmt_t& message) {
            handle_queued(port);
            system_handler(message);
        });
    }

    // Returns the fields that it adds or changes.
    virtual kernel::fields process(const kernel::fields& window) = 0;
};

} // namespace gr::fdsic
