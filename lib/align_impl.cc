#include "kernel/align/aligner.h"
#include "pacer.h"
#include "stream_block.h"
#include <chrono>
#include <gnuradio/fdsic/align.h>

namespace gr::fdsic {

namespace {
using namespace std::chrono_literals;
using clock = pacer::clock;
using need = kernel::stream_pair::need;

const pmt::pmt_t BACKLOG = pmt::mp("backlog");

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
    explicit align_impl(const settings& given)
        : gr::block("align",
                    sample_ports(given.tx_channels + given.rx_channels),
                    sample_ports(given.tx_channels + given.rx_channels)),
          d_settings(given),
          d_tx_channels(given.tx_channels)
    {
        message_port_register_out(BACKLOG);
        reset();
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        d_aligner->view(open_ports(in, available));
        // A block whose output is full is not called, and could not go on taking tx.
        d_free = free_space();
        space = std::min(space, d_free - 1);

        const int count = d_aligner->run(samples_in(out).data(), space);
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
        d_read = std::vector<int64_t>(d_unread.size());
        d_tail_written = 0;
        d_pacers.assign(d_tx_channels, pacer(d_settings.live));
        d_progress = clock::now();
    }

    void resume() override
    {
        for (pacer& p : d_pacers)
            p.resume();
        d_aligner->resume(d_unread);
    }

    kernel::stream_pair& streams(int tx) { return d_aligner->lanes[tx].streams; }

    // Passes the tags of `count` outputs on. True if any input was taken.
    bool close_ports(int count)
    {
        bool taken = false;
        for (int port = 0; port < int(d_read.size()); port++) {
            forward(d_aligner->take_tags(port, d_aligner->position() - count), port);
            const int64_t end = d_aligner->taken(port);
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
        for (kernel::lane& l : d_aligner->lanes)
            if (live || !l.streams.limits.waits_for_tx ||
                (now < d_eager_until && wants_input))
                l.streams.absorb_tx();
        if (live ? stuck || d_aligner->rx.size() > 0 : stuck && wanted == need::tx)
            streams(0).absorb_rx();
    }

    // Waiting any longer for a filter would starve the transmitter.
    void report_backlog(need wanted, clock::time_point now)
    {
        const bool urgent = d_pacers[0].holds_up_a_radio(streams(0)) &&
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

    const settings d_settings;
    const int d_tx_channels;
    std::optional<kernel::aligner> d_aligner;
    std::vector<pacer> d_pacers; // for each tx
    std::vector<int64_t> d_read; // samples consumed
    int d_tail_written = 0, d_free = 0;

    clock::time_point d_progress, d_eager_until;
    bool d_was_urgent = false;
};

align::sptr align::make_from(const settings& given)
{
    return gnuradio::make_block_sptr<align_impl>(kernel::checked(given));
}

align::sptr align::make(const delays& delay,
                        int max_delay,
                        double samp_rate,
                        bool watch,
                        std::optional<bool> live,
                        int tx_channels,
                        int rx_channels)
{
    settings s;
    const auto* same = std::get_if<0>(&delay);
    s.delays = same ? std::vector(1, *same) : std::get<1>(delay);
    s.max_delay = max_delay, s.samp_rate = samp_rate, s.track = watch, s.live = live;
    s.tx_channels = tx_channels, s.rx_channels = rx_channels;
    return make_from(s);
}

} // namespace gr::fdsic
