// Reads what UHD's tags say about bursts and about time.
#pragma once

#include "kernel/sync/stream_pair.h"
#include <gnuradio/tags.h>

namespace gr::fdsic {

// Offsets are indices in the stream, and come in order. Malformed tags are ignored.
class stream_tags
{
public:
    static inline const pmt::pmt_t RX_TIME = pmt::mp("rx_time"),
                                   RX_RATE = pmt::mp("rx_rate");

    void read_tx(const tag_t& t, kernel::stream_pair& s);
    void read_rx(const tag_t& t, kernel::stream_pair& s);

private:
    bool is_length(const tag_t& t, int64_t value);

    std::map<std::string, int64_t> d_next_of_key;     // where it would recur, as a length
    std::optional<std::pair<int64_t, double>> d_rate; // the last rx_rate, and its index
};

} // namespace gr::fdsic
