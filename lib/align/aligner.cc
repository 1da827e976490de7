#include "aligner.h"

namespace gr::fdsic {

aligner::aligner(const align_settings& settings)
    : rx(settings.rx_channels),
      rx_out_tags(settings.rx_channels),
      d_rx_tags(settings.rx_channels)
{
    for (size_t a = 0; a < settings.delays.size(); a++)
        lanes.emplace_back(settings, a, rx);
}

// A radio loses the same samples on all its channels. A stamp that only some receivers
// have would move tx away from the others.
void aligner::add_rx_tags(const tag_lists& tags)
{
    struct stamped {
        unsigned receivers = 0;
        std::vector<tag_t> tags;
    };
    std::map<uint64_t, stamped> stamps;
    for (int j = 0; j < rx.channels(); j++) {
        for (const tag_t& t : tags[j]) {
            d_rx_tags[j].push_back(t);
            if (t.key == stream_tags::RX_TIME || t.key == stream_tags::RX_RATE)
                stamps[t.offset].tags.push_back(t);
            if (t.key == stream_tags::RX_TIME)
                stamps[t.offset].receivers |= 1u << j;
        }
    }
    for (const auto& [index, here] : stamps) {
        d_stamped |= here.receivers;
        if (here.receivers != d_stamped)
            continue;
        for (lane& l : lanes)
            for (const tag_t& t : here.tags)
                l.add_rx_tag(t);
    }
}

void aligner::resume(const std::vector<int>& lost)
{
    for (auto& tags : d_rx_tags)
        while (!tags.empty() && int64_t(tags.back().offset) >= rx.end())
            tags.pop_back();
    for (size_t a = 0; a < lanes.size(); a++)
        lanes[a].resume(lost[a], lost[lanes.size()]);
}

// A transmitter that is silent, or faint beside the others, cannot be found, but those of
// one radio share their latency. The longest is that one: a coupler's is near 0.
bool aligner::lend_delay()
{
    std::optional<int64_t> longest;
    for (const lane& l : lanes)
        if (const auto offset = l.heard_offset())
            if (!longest || std::abs(*offset) > std::abs(*longest))
                longest = offset;
    bool lent = false;
    for (lane& l : lanes)
        lent |= longest && l.borrow(*longest);
    return lent;
}

// Up to the next thing that must be looked at.
int64_t aligner::write(void* const* out, int done, int space)
{
    const int64_t first = position();
    int64_t count = std::min<int64_t>(
        space - done, (rx.end() > first ? rx.end() : rx.view.end) - first);
    for (lane& l : lanes)
        if (count = l.reach(count); count <= 0)
            return 0;

    int64_t oldest = first + count;
    for (lane& l : lanes) {
        l.write(static_cast<gr_complex*>(*out++) + done, count);
        oldest = std::min(oldest, l.oldest_rx());
    }
    for (int j = 0; j < rx.channels(); j++) {
        rx.read(j, first, count, static_cast<gr_complex*>(out[j]) + done);
        for (auto& tags = d_rx_tags[j];
             !tags.empty() && int64_t(tags.front().offset) < first + count;
             tags.pop_front())
            rx_out_tags[j].push_back(tags.front());
    }
    if (oldest < first + count) // a look that could not wait will come back
        rx.take(first + count);
    rx.drop_before(oldest);
    return count;
}

int aligner::run(void* const* out, int space)
{
    for (lane& l : lanes)
        l.streams.awaits_heard_tx = false;
    int done = 0;
    while (position() < rx.view.end) {
        for (lane& l : lanes)
            l.streams.waiting_for = need::space;
        if (done == space)
            return done;
        bool ready = lanes[0].prepare();
        // The others may have to follow the first one's bursts, which they must know of.
        if (!ready && position() == 0)
            return done;
        for (size_t a = 1; a < lanes.size(); a++)
            ready &= lanes[a].prepare();
        if (!ready)
            return done;
        if (!lend_delay())
            done += write(out, done, space);
    }
    for (lane& l : lanes)
        l.wait_for_rx();
    return done;
}

aligner::need aligner::waiting_for() const
{
    for (const need wanted : { need::tx, need::rx_ahead, need::rx, need::space })
        for (const lane& l : lanes)
            if (l.streams.waiting_for == wanted)
                return wanted;
    return need::nothing;
}

} // namespace gr::fdsic
