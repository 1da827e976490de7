#include "kernel/align/tag_reader.h"

#include <algorithm>

namespace gr::fdsic::kernel {

namespace {
constexpr int SHORTEST_BURST = 16; // a shorter one could not be told from noise
constexpr size_t MOST_KEYS = 64;

std::optional<time_stamp> stamp_in(const value& given)
{
    const values* parts = given.as<values>();
    if (!parts || parts->size() != 2)
        return {};
    const auto seconds = parts->front().real(), fraction = parts->back().real();
    if (!seconds || !fraction || !std::isfinite(*seconds) ||
        !(std::abs(*fraction) < 1e12))
        return {};
    return time_stamp{ *seconds, *fraction };
}
} // namespace

// gr-uhd's sink is told the name of its length tag, and this block is not. But such tags
// tile the stream: each says where the next one is. A wrong guess does no harm, since rx
// decides whether tx really paused.
bool tag_reader::is_length(const stream_tag& t, int64_t value)
{
    const std::string& key = t.key;
    const int64_t index = t.index;
    const auto known = d_next_of_key.find(key);
    const bool tiles = known == d_next_of_key.end() ? d_next_of_key.size() < MOST_KEYS
                                                    : known->second == index;
    if (tiles)
        d_next_of_key[key] = index + value;
    // A length that was not scaled with the samples still marks where its packet starts.
    return tiles || key.find("len") != std::string::npos;
}

void tag_reader::read_tx(const stream_tag& t, stream_pair& s)
{
    const int64_t index = t.index;
    if (t.key == "tx_time") {
        if (const auto stamp = stamp_in(t.value))
            s.bursts[index].stamp = stamp, s.bursts[index].stamp_age = 0;
    } else if (t.key == tag::RX_TIME) {
        if (const auto stamp = stamp_in(t.value))
            s.tx_stamps[index] = *stamp, s.tx_is_recorded = true;
    } else if (t.key == "tx_sob" || t.key == "tx_eob") {
        if (!t.value.as<bool>() || *t.value.as<bool>())
            s.bursts[index + (t.key == "tx_eob")];
    } else if (!t.key.empty() && t.value.as<int64_t>()) {
        const int64_t value = *t.value.as<int64_t>();
        if (value >= SHORTEST_BURST && value < 1e15 && is_length(t, value)) {
            s.bursts[index];
            s.burst_end = index + value;
        }
    }
}

void tag_reader::read_rx(const stream_tag& t, stream_pair& s)
{
    const int64_t index = t.index;
    const auto stamped = [&] {
        return !s.stamps.empty() && s.stamps.back().index == index;
    };
    if (t.key == tag::RX_TIME) {
        if (const auto stamp = stamp_in(t.value); stamp && stamped())
            s.stamps.back().stamp = *stamp;
        else if (stamp)
            s.stamps.push_back({ index, *stamp, {} });
    } else if (t.key == tag::RX_RATE) {
        if (const auto rate = t.value.real(); rate && *rate > 0 && *rate <= 1e12)
            d_rate = { index, *rate };
    }
    if (d_rate && d_rate->first == index && stamped())
        s.stamps.back().rate = d_rate->second;
}

} // namespace gr::fdsic::kernel
