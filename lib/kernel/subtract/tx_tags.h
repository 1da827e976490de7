// The tags that the aligner and the capture put on tx, and where they cut frames.
#pragma once

#include "kernel/frame.h"
#include "kernel/ports.h"

namespace gr::fdsic::kernel {

struct tx_tag : stream_tag {
    int tx;

    // Of a jump.
    const sample* around() const { return value.as<std::vector<sample>>()->data(); }
};
using tag_iterator = std::vector<tx_tag>::const_iterator;

// Anybody may put a tag with one of our keys on the stream.
inline bool is_ours(const stream_tag& t)
{
    const bool count = t.value.as<int64_t>() && *t.value.as<int64_t>() >= 0;
    if (t.key == tag::DELAY)
        return t.value.as<int64_t>() || t.value.as<std::string>();
    if (const auto* around = t.value.as<std::vector<sample>>(); t.key == tag::JUMP)
        return around && around->size() == JUMP_SAMPLES &&
               std::all_of(around->begin(), around->end(), [](sample s) {
                   return is_usable(s, 1e15f);
               });
    return t.key == tag::AMBIGUOUS ? t.value.as<bool>() != nullptr
                                   : count && (t.key == tag::DUE || t.key == tag::LOST);
}

// This tx's first jump before the sample `before`, or null.
inline const tx_tag* jump_of(int tx, tag_iterator next, tag_iterator end, int before)
{
    for (; next != end && next->index < before; ++next)
        if (next->key == tag::JUMP && next->tx == tx)
            return &*next;
    return nullptr;
}

// The tags at `done` are from `first` to `next`. The samples whose tx reaches across a
// break get frames of their own, which are too short to be learnt from.
inline int next_frame_length(
    tag_iterator first, tag_iterator next, tag_iterator end, int done, int usual)
{
    const auto is_break = [](const tx_tag& t) { return t.key == tag::LOST; };
    int count = std::any_of(first, next, is_break) ? SHORTEST_FRAME - 1 : usual;
    if (const auto coming = std::find_if(next, end, is_break); coming != end)
        if (const int clear = int(coming->index) - EARLY_TAPS - done; clear > 0)
            count = std::min(count, clear);
    return next == end ? count : std::min(count, int(next->index) - done);
}

} // namespace gr::fdsic::kernel
