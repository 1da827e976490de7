#include "usrp_sinks.h"

#include <gnuradio/block_registry.h>
#include <mutex>

namespace gr::fdsic {

namespace {
// A subscriber is not told who publishes to it, and the registry cannot be listed. But
// it gives each block the lowest number that is free among those of its name.
constexpr int MOST_SINKS = 64;

basic_block_sptr usrp_sink(int number)
{
    try {
        return global_block_registry.block_lookup(
            pmt::mp("usrp_sink" + std::to_string(number)));
    } catch (const std::exception&) { // there is none, or it is being destroyed
        return nullptr;
    }
}

bool publishes_to(basic_block& sink, const basic_block& subscriber)
{
    for (pmt::pmt_t rest = sink.message_subscribers(pmt::mp("async_msgs"));
         pmt::is_pair(rest);
         rest = pmt::cdr(rest))
        if (pmt::eq(pmt::caar(rest), subscriber.alias_pmt()))
            return true;
    return false;
}
} // namespace

int outlive_usrp_sinks(basic_block& subscriber)
{
    static std::mutex mutex; // each subscriber starts on its own thread
    const std::lock_guard lock(mutex);
    const pmt::pmt_t port = pmt::mp("fdsic_keeps_" + subscriber.symbol_name());
    int owners = 0;
    for (int number = 0; number < MOST_SINKS; number++) {
        const basic_block_sptr sink = usrp_sink(number);
        if (!sink || !publishes_to(*sink, subscriber) || sink->has_msg_port(port))
            continue;
        // A block's handlers are destroyed after the sink has joined its thread.
        sink->message_port_register_in(port);
        sink->set_msg_handler(port,
                              [kept = subscriber.to_basic_block()](const pmt::pmt_t&) {});
        owners++;
    }
    return owners;
}

} // namespace gr::fdsic
