// gr-uhd's sink publishes `async_msgs` from a thread of its own until it is destroyed,
// and aborts the process if a subscriber has been destroyed first.
#pragma once

#include <gnuradio/basic_block.h>

namespace gr::fdsic {

// Makes each USRP sink that publishes to `subscriber` one of its owners, and returns how
// many were not yet. Call it from start(), when no block is handling messages.
int outlive_usrp_sinks(basic_block& subscriber);

} // namespace gr::fdsic
