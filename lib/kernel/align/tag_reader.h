// Reads what UHD's tags say about bursts and about time.
#pragma once

#include "kernel/ports.h"
#include "kernel/sync/stream_pair.h"

namespace gr::fdsic::kernel {

// Indices are those of the stream, and come in order. Malformed tags are ignored.
class tag_reader
{
public:
    void read_tx(const stream_tag& t, stream_pair& s);
    void read_rx(const stream_tag& t, stream_pair& s);

private:
    bool is_length(const stream_tag& t, int64_t value);

    std::map<std::string, int64_t> d_next_of_key;     // where it would recur, as a length
    std::optional<std::pair<int64_t, double>> d_rate; // the last rx_rate, and its index
};

} // namespace gr::fdsic::kernel
