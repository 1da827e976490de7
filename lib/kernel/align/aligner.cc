#include "kernel/align/aligner.h"

#include "kernel/sync/transform.h"

namespace gr::fdsic::kernel {

namespace {
// FFTW takes milliseconds over its first transform of a size, which a radio cannot spare.
void plan_ffts()
{
    for (int size = transform_size(1); size <= 1 << 18; size *= 2)
        inverse_fft(forward_fft(nullptr, 0, size));
}
} // namespace

aligner::aligner(const settings& given)
    : rx(checked(given).rx_channels),
      d_leader(given.tx_channels),
      d_tagged(given.tx_channels + given.rx_channels),
      d_rx_tags(given.rx_channels)
{
    for (int a = 0; a < given.tx_channels; a++)
        lanes.emplace_back(given, a, rx);
    if (static std::once_flag planned; given.live != false)
        std::call_once(planned, plan_ffts);
}

void aligner::view(input_ports in)
{
    const auto [rx_count, rx_is_last] = in_step(in, lanes.size());
    for (size_t port = 0; port < in.size(); port++) {
        const int64_t first = taken(port);
        const int64_t end = first + (port < lanes.size() ? in[port].count : rx_count);
        stream_tags fresh;
        for (stream_tag& t : in[port].tags)
            if (t.index += first; t.index >= d_tagged[port] && t.index < end)
                fresh.push_back(std::move(t));
        in[port].tags = std::move(fresh), d_tagged[port] = end;
    }
    for (size_t a = 0; a < lanes.size(); a++) {
        for (const stream_tag& t : in[a].tags)
            lanes[a].add_tx_tag(t);
        lanes[a].streams.tx_head = in[a].samples;
        lanes[a].streams.tx_view = { taken(a), d_tagged[a], in[a].is_last };
    }
    d_leader.share(lanes, in[0].tags);
    for (int j = 0; j < rx.channels(); j++)
        rx.heads[j] = in[lanes.size() + j].samples;
    add_rx_tags(in);
    rx.view = { rx.end(), d_tagged.back(), rx_is_last };
}

int64_t aligner::taken(int port) const
{
    return port < int(lanes.size()) ? lanes[port].streams.tx.samples.end() : rx.end();
}

stream_tags aligner::take_tags(int port, int64_t first)
{
    stream_tags tags;
    if (const int j = port - lanes.size(); j < 0)
        tags.swap(lanes[port].out_tags);
    else
        for (auto& held = d_rx_tags[j]; !held.empty() && held.front().index < position();
             held.pop_front())
            tags.push_back(std::move(held.front()));
    for (stream_tag& t : tags)
        t.index -= first;
    return tags;
}

// A radio loses the same samples on all its channels. A stamp that only some receivers
// have would move tx away from the others.
void aligner::add_rx_tags(const input_ports& in)
{
    struct stamped {
        unsigned receivers = 0;
        stream_tags tags;
    };
    std::map<int64_t, stamped> stamps;
    for (int j = 0; j < rx.channels(); j++) {
        for (const stream_tag& t : in[lanes.size() + j].tags) {
            d_rx_tags[j].push_back(t);
            if (t.key == tag::RX_TIME || t.key == tag::RX_RATE)
                stamps[t.index].tags.push_back(t);
            if (t.key == tag::RX_TIME)
                stamps[t.index].receivers |= 1u << j;
        }
    }
    for (const auto& [index, here] : stamps) {
        d_stamped |= here.receivers;
        if (here.receivers != d_stamped)
            continue;
        for (lane& l : lanes)
            for (const stream_tag& t : here.tags)
                l.add_rx_tag(t);
    }
}

void aligner::resume(const std::vector<int>& lost)
{
    for (size_t port = 0; port < d_tagged.size(); port++)
        d_tagged[port] = taken(port);
    for (auto& tags : d_rx_tags)
        while (!tags.empty() && tags.back().index >= rx.end())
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
int64_t aligner::write(sample* const* out, int done, int space)
{
    const int64_t first = position();
    int64_t count = std::min<int64_t>(
        space - done, (rx.end() > first ? rx.end() : rx.view.end) - first);
    for (lane& l : lanes)
        if (count = l.reach(count); count <= 0)
            return 0;

    int64_t oldest = first + count;
    for (lane& l : lanes) {
        l.write(*out++ + done, count);
        oldest = std::min(oldest, l.oldest_rx());
    }
    for (int j = 0; j < rx.channels(); j++)
        rx.read(j, first, count, out[j] + done);
    if (oldest < first + count) // a look that could not wait will come back
        rx.take(first + count);
    rx.drop_before(oldest);
    return count;
}

int aligner::run(sample* const* out, int space)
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

} // namespace gr::fdsic::kernel
