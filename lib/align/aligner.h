// The work of the align block, without the scheduler: tagged streams in, as many out.
#pragma once

#include "lane.h"

namespace gr::fdsic {

// The lanes go in step, so what one learns from another does not depend on the scheduler.
class aligner
{
public:
    using need = kernel::stream_pair::need;
    using tag_lists = std::vector<std::vector<tag_t>>; // one for each receiver

    explicit aligner(const align_settings& settings);
    aligner(const aligner&) = delete; // the lanes refer to rx

    // Those of the same stretch of every receiver. Offsets are indices in the stream.
    void add_rx_tags(const tag_lists& tags);

    // Writes up to `space` samples to each output, every tx and then every rx, and
    // returns how many.
    int run(void* const* out, int space);
    // What that stopped for.
    need waiting_for() const;
    int64_t position() const { return lanes[0].streams.position; }

    // About this many samples of each input were dropped, after the last ones taken.
    void resume(const std::vector<int>& lost);

    kernel::rx_streams rx;
    std::vector<lane> lanes;
    tag_lists rx_out_tags; // for the caller to take; offsets are output indices

private:
    bool lend_delay();
    int64_t write(void* const* out, int done, int space);

    std::vector<std::deque<tag_t>> d_rx_tags; // yet to be passed on
    unsigned d_stamped = 0;                   // a bit for each receiver that has a clock
};

} // namespace gr::fdsic
