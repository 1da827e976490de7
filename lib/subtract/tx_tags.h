// The tags that align and calibration_capture put on tx, and where they cut frames.
#pragma once

#include "kernel/frame.h"
#include "kernel/simd.h"
#include "messages.h"
#include <gnuradio/tags.h>

namespace gr::fdsic {

struct tx_tag : tag_t {
    int tx;
};
using tag_iterator = std::vector<tx_tag>::const_iterator;

// Anybody may put a tag with one of our keys on the stream.
inline bool is_ours(const tag_t& t)
{
    const bool count = pmt::is_integer(t.value) && pmt::to_long(t.value) >= 0;
    if (t.key == tag::DELAY)
        return pmt::is_integer(t.value) || pmt::is_symbol(t.value);
    return t.key == tag::AMBIGUOUS ? pmt::is_bool(t.value)
                                   : count && (t.key == tag::DUE || t.key == tag::LOST);
}

// The tags at `done` are from `first` to `next`. The samples whose tx reaches across a
// break get frames of their own, which are too short to be learnt from.
inline int next_frame_length(
    tag_iterator first, tag_iterator next, tag_iterator end, int done, int usual)
{
    const auto is_break = [](const tx_tag& t) { return t.key == tag::LOST; };
    int count = std::any_of(first, next, is_break) ? kernel::SHORTEST_FRAME - 1 : usual;
    if (const auto coming = std::find_if(next, end, is_break); coming != end)
        if (const int clear = int(coming->offset) - kernel::EARLY_TAPS - done; clear > 0)
            count = std::min(count, clear);
    return next == end ? count : std::min(count, int(next->offset) - done);
}

} // namespace gr::fdsic
