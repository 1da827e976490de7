#include "stream_tags.h"

#include <algorithm>

namespace gr::fdsic {

namespace {
const pmt::pmt_t TX_TIME = pmt::mp("tx_time"), TX_SOB = pmt::mp("tx_sob"),
                 TX_EOB = pmt::mp("tx_eob");

constexpr int SHORTEST_BURST = 16; // a shorter one could not be told from noise
constexpr size_t MOST_KEYS = 64;

std::optional<double> number(const pmt::pmt_t& value)
{
    if (pmt::is_uint64(value))
        return pmt::to_uint64(value);
    if ((pmt::is_integer(value) || pmt::is_real(value)) &&
        std::isfinite(pmt::to_double(value)))
        return pmt::to_double(value);
    return {};
}

std::optional<kernel::time_stamp> time_stamp(const pmt::pmt_t& value)
{
    if (!pmt::is_tuple(value) || pmt::length(value) != 2)
        return {};
    const auto seconds = number(pmt::tuple_ref(value, 0));
    const auto fraction = number(pmt::tuple_ref(value, 1));
    if (!seconds || !fraction || !(std::abs(*fraction) < 1e12))
        return {};
    return kernel::time_stamp{ *seconds, *fraction };
}
} // namespace

// gr-uhd's sink is told the name of its length tag, and this block is not. But such tags
// tile the stream: each says where the next one is. A wrong guess does no harm, since rx
// decides whether tx really paused.
bool stream_tags::is_length(const tag_t& t, int64_t value)
{
    const std::string key = pmt::symbol_to_string(t.key);
    const int64_t index = t.offset;
    const auto known = d_next_of_key.find(key);
    const bool tiles = known == d_next_of_key.end() ? d_next_of_key.size() < MOST_KEYS
                                                    : known->second == index;
    if (tiles)
        d_next_of_key[key] = index + value;
    // A length that was not scaled with the samples still marks where its packet starts.
    return tiles || key.find("len") != std::string::npos;
}

void stream_tags::read_tx(const tag_t& t, kernel::stream_pair& s)
{
    const int64_t index = t.offset;
    if (t.key == TX_TIME) {
        if (const auto stamp = time_stamp(t.value))
            s.bursts[index].stamp = stamp, s.bursts[index].stamp_age = 0;
    } else if (t.key == RX_TIME) {
        if (const auto stamp = time_stamp(t.value))
            s.tx_stamps[index] = *stamp, s.tx_is_recorded = true;
    } else if (t.key == TX_SOB || t.key == TX_EOB) {
        if (t.value != pmt::PMT_F)
            s.bursts[index + (t.key == TX_EOB)];
    } else if (pmt::is_symbol(t.key) &&
               (pmt::is_integer(t.value) || pmt::is_uint64(t.value))) {
        const double value = *number(t.value);
        if (value >= SHORTEST_BURST && value < 1e15 && is_length(t, value)) {
            s.bursts[index];
            s.burst_end = index + int64_t(value);
        }
    }
}

void stream_tags::read_rx(const tag_t& t, kernel::stream_pair& s)
{
    const int64_t index = t.offset;
    const auto stamped = [&] {
        return !s.stamps.empty() && s.stamps.back().index == index;
    };
    if (t.key == RX_TIME) {
        if (const auto stamp = time_stamp(t.value); stamp && stamped())
            s.stamps.back().stamp = *stamp;
        else if (stamp)
            s.stamps.push_back({ index, *stamp, {} });
    } else if (t.key == RX_RATE) {
        if (const auto rate = number(t.value); rate && *rate > 0 && *rate <= 1e12)
            d_rate = { index, *rate };
    }
    if (d_rate && d_rate->first == index && stamped())
        s.stamps.back().rate = d_rate->second;
}

} // namespace gr::fdsic
