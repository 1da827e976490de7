#include "align/aligner.h"
#include "align/burst_leader.h"
#include "align/pacer.h"
#include "stream_block.h"
#include <chrono>
#include <gnuradio/fdsic/align.h>
#include <gnuradio/io_signature.h>

namespace gr::fdsic {

namespace {
using namespace std::chrono_literals;
using clock = pacer::clock;
using need = kernel::stream_pair::need;

const pmt::pmt_t BACKLOG = pmt::mp("backlog");
constexpr int LARGEST_MAX_DELAY = 1 << 21;

// Files wait this long for each other before one is buffered, which would cost cache.
constexpr auto FILE_PATIENCE = 2ms;
// Once tx has had to be buffered, it probably leads rx for good.
constexpr auto EAGER_FOR = 50ms;
// An N210 delivers a packet every 15 µs, and a default buffer holds 330 µs of them.
constexpr int FEW_SAMPLES = 4096, NAP_MICROSECONDS = 60;
// Output that is held up for this long is waiting for a filter.
constexpr auto STALLED = 20ms;
} // namespace

class align_impl : public align, public stream_block
{
public:
    align_impl(const align_settings& settings, std::optional<bool> live)
        : gr::block("align",
                    channel_ports(settings.delays.size(), settings.rx_channels),
                    channel_ports(settings.delays.size(), settings.rx_channels)),
          d_settings(settings),
          d_live(live),
          d_tx_channels(settings.delays.size())
    {
        if (settings.max_delay < 1 || settings.max_delay > LARGEST_MAX_DELAY)
            throw std::invalid_argument("max_delay must be from 1 to 2097152 samples");
        if (!(settings.samp_rate > 0 && settings.samp_rate <= 1e12))
            throw std::invalid_argument(
                "the sample rate must be above 0 and at most 1e12");
        for (const auto& delay : settings.delays)
            if (delay && std::abs(double(*delay)) > 1e15)
                throw std::invalid_argument("the delay must be within 1e15 samples");
        set_tag_propagation_policy(TPP_DONT);
        message_port_register_out(BACKLOG);
        reset();
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        view_tx(in, available);
        view_rx(in, available);
        // A block whose output is full is not called, and could not go on taking tx.
        d_free = free_space();
        space = std::min(space, d_free - 1);

        const int count = d_aligner->run(out.data(), space);
        const need wanted = d_aligner->waiting_for();
        const auto now = clock::now();
        if (count > 0)
            d_progress = now;

        // The scheduler notices this only in a block whose output is full.
        for (size_t port = 0; space == 0 && port < out.size(); port++)
            if (detail()->output(port)->done())
                return WORK_DONE;
        if (count == 0 && wanted == need::nothing)
            return finish(out, space);

        bool live = false;
        for (int a = 0; a < d_tx_channels; a++) {
            d_pacers[a].watch(streams(a), now);
            live |= d_pacers[a].live(streams(a));
        }
        absorb(wanted, live, now);
        if (live)
            report_backlog(wanted, now);

        const bool taken = close_ports(count);
        if (count == 0 && !taken)
            wait(wanted, live, now);
        else if (live && wanted == need::rx && count > 0 && count < FEW_SAMPLES)
            nap(NAP_MICROSECONDS);
        return count;
    }

private:
    void reset() override
    {
        d_aligner.emplace(d_settings);
        d_leader.emplace(d_tx_channels);
        d_read = d_tagged = std::vector<int64_t>(d_unread.size());
        d_tail_written = 0;
        d_pacers.assign(d_tx_channels, pacer(d_live));
        d_progress = clock::now();
    }

    void resume() override
    {
        d_tagged = d_read;
        for (pacer& p : d_pacers)
            p.resume();
        d_aligner->resume(d_unread);
    }

    kernel::stream_pair& streams(int tx) { return d_aligner->lanes[tx].streams; }

    // Those among the first `count` items that no earlier call has seen.
    std::vector<tag_t> new_tags(int port, int count)
    {
        auto tags = tags_between(port, d_tagged[port] - d_read[port], count);
        for (tag_t& t : tags)
            t.offset += d_read[port];
        d_tagged[port] = d_read[port] + count;
        return tags;
    }

    void view_tx(gr_vector_const_void_star& in, gr_vector_int& available)
    {
        std::vector<tag_t> tags;
        for (int a = d_tx_channels - 1; a >= 0;
             a--) { // which leaves the first one's tags
            tags = new_tags(a, available[a]);
            for (const tag_t& t : tags)
                d_aligner->lanes[a].add_tx_tag(t);
            streams(a).tx_head = static_cast<const gr_complex*>(in[a]);
            streams(a).tx_view = { d_read[a], d_tagged[a], is_last(a, available[a]) };
        }
        d_leader->share(d_aligner->lanes, tags);
    }

    void view_rx(gr_vector_const_void_star& in, gr_vector_int& available)
    {
        kernel::rx_streams& rx = d_aligner->rx;
        const auto [count, ended] = in_step(d_tx_channels, available);
        aligner::tag_lists tags;
        for (int j = 0; j < rx.channels(); j++) {
            tags.push_back(new_tags(d_tx_channels + j, count));
            rx.heads[j] = static_cast<const gr_complex*>(in[d_tx_channels + j]);
        }
        d_aligner->add_rx_tags(tags);
        rx.view = { d_read.back(), d_tagged.back(), ended };
    }

    // Passes the tags of `count` outputs on. True if any input was taken.
    bool close_ports(int count)
    {
        bool taken = false;
        for (int port = 0; port < int(d_read.size()); port++) {
            const bool is_tx = port < d_tx_channels;
            auto& tags = is_tx ? d_aligner->lanes[port].out_tags
                               : d_aligner->rx_out_tags[port - d_tx_channels];
            for (tag_t& t : tags)
                t.offset += count - d_aligner->position();
            forward(tags, port);
            tags.clear();
            const int64_t end =
                is_tx ? streams(port).tx.samples.end() : d_aligner->rx.end();
            taken |= end > d_read[port];
            consume(port, end - std::exchange(d_read[port], end));
        }
        return taken;
    }

    // Any input may share its buffer, or its source, with the radio, with another input,
    // or with a model that rx comes from.
    void absorb(need wanted, bool live, clock::time_point now)
    {
        const bool stuck = now - d_progress > FILE_PATIENCE;
        const bool wants_rx = wanted == need::rx || wanted == need::rx_ahead;
        const bool wants_input = wants_rx || (wanted == need::tx && d_tx_channels > 1);
        if (stuck && wants_input)
            d_eager_until = now + EAGER_FOR;
        for (lane& l : d_aligner->lanes)
            if (live || !l.streams.limits.waits_for_tx ||
                (now < d_eager_until && wants_input))
                l.streams.absorb_tx();
        if (live ? stuck || d_aligner->rx.size() > 0 : stuck && wanted == need::tx)
            streams(0).absorb_rx();
    }

    // Waiting any longer for a filter would starve the transmitter.
    void report_backlog(need wanted, clock::time_point now)
    {
        const bool urgent = d_pacers[0].backlog_is_paced(streams(0), now) &&
                            d_aligner->rx.size() > kernel::stream_pair::MAX_HELD / 2 &&
                            wanted == need::space && now - d_progress > STALLED;
        if (urgent && !d_was_urgent)
            message_port_pub(BACKLOG, pmt::mp("hurry"));
        d_was_urgent = urgent;
    }

    void wait(need wanted, bool live, clock::time_point now)
    {
        const bool brief = now - d_progress < FILE_PATIENCE;
        if (wanted != need::space)
            wait_for_input(brief || (live && wanted == need::tx) ? 2'000 : 100'000);
        else if (!live)
            wait_for_space(100'000, d_free);
        else if (now - d_progress < 200us) // a default buffer holds 330 µs of tx
            wait_for_space(100, d_free);
        else
            wait_for_input(500);
    }

    int finish(gr_vector_void_star& out, int space)
    {
        if (d_tail_written == kernel::MARGIN || d_aligner->position() == 0)
            return WORK_DONE;
        const int count = std::min(kernel::MARGIN - d_tail_written, space);
        for (int a = 0; a < d_tx_channels; a++) {
            gr_complex tail[kernel::MARGIN];
            d_aligner->lanes[a].read_tail(tail);
            std::copy_n(tail + d_tail_written, count, static_cast<gr_complex*>(out[a]));
            produce(a, count);
        }
        d_tail_written += count;
        if (count == 0)
            wait_for_space(100'000, d_free);
        return WORK_CALLED_PRODUCE;
    }

    const align_settings d_settings;
    const std::optional<bool> d_live;
    const int d_tx_channels;
    std::optional<aligner> d_aligner;
    std::optional<burst_leader> d_leader;
    std::vector<pacer> d_pacers;           // for each tx
    std::vector<int64_t> d_read, d_tagged; // samples consumed, and searched for tags
    int d_tail_written = 0, d_free = 0;

    clock::time_point d_progress, d_eager_until;
    bool d_was_urgent = false;
};

align::sptr align::make(const delays& delay,
                        int max_delay,
                        double samp_rate,
                        bool watch,
                        std::optional<bool> live,
                        int tx_channels,
                        int rx_channels)
{
    channel_ports(tx_channels, rx_channels); // refuses a count before it sizes anything
    const auto* same = std::get_if<0>(&delay);
    const auto each = same ? std::vector(tx_channels, *same) : std::get<1>(delay);
    if (int(each.size()) != tx_channels)
        throw std::invalid_argument("give one delay, or one for each of the " +
                                    std::to_string(tx_channels) + " tx channels, not " +
                                    std::to_string(each.size()));
    return gnuradio::make_block_sptr<align_impl>(
        align_settings{ each, rx_channels, max_delay, samp_rate, watch, live == false },
        live);
}

} // namespace gr::fdsic
