// Lines every tx up with the receivers: tagged streams in, as many out.
#pragma once

#include "kernel/align/burst_leader.h"

namespace gr::fdsic::kernel {

// The lanes go in step, so what one learns from another does not depend on the scheduler.
class aligner
{
public:
    using need = stream_pair::need;

    explicit aligner(const settings& given);
    aligner(const aligner&) = delete; // the lanes refer to rx

    // What has arrived, from taken() on. It must stay in place while this runs.
    void view(input_ports in);
    // Writes up to `space` samples to each output, every tx and then every rx, and
    // returns how many.
    int run(sample* const* out, int space);
    // What that stopped for.
    need waiting_for() const;
    int64_t position() const { return lanes[0].streams.position; }
    // The samples of an input that it no longer needs to be shown.
    int64_t taken(int port) const;
    // The tags of one output, counted from its sample `first`. Each is given once.
    stream_tags take_tags(int port, int64_t first);

    // About this many samples of each input were dropped, after the last ones taken.
    void resume(const std::vector<int>& lost);

    rx_streams rx;
    std::vector<lane> lanes;

private:
    void add_rx_tags(const input_ports& in);
    bool lend_delay();
    int64_t write(sample* const* out, int done, int space);

    burst_leader d_leader;
    std::vector<int64_t> d_tagged; // each input's tags are known up to here
    std::vector<std::deque<stream_tag>> d_rx_tags; // yet to be passed on
    unsigned d_stamped = 0; // a bit for each receiver that has a clock
};

} // namespace gr::fdsic::kernel
