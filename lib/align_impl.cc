#include "align/aligner.h"
#include "align/pacer.h"
#include "stream_block.h"
#include <chrono>
#include <gnuradio/fdsic/align.h>
#include <gnuradio/io_signature.h>

namespace gr::fdsic {

namespace {
using namespace std::chrono_literals;
using clock = pacer::clock;
using kernel::input_view;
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
    align_impl(std::optional<int64_t> delay,
               int max_delay,
               double samp_rate,
               bool watch,
               std::optional<bool> live)
        : gr::block("align",
                    io_signature::make(2, 2, sizeof(gr_complex)),
                    io_signature::make(2, 2, sizeof(gr_complex))),
          d_fresh(delay, max_delay, samp_rate, watch, live == false),
          d_live(live),
          d_aligner(d_fresh),
          d_pacer(live)
    {
        if (max_delay < 1 || max_delay > LARGEST_MAX_DELAY)
            throw std::invalid_argument("max_delay must be from 1 to 2097152 samples");
        if (!(samp_rate > 0 && samp_rate <= 1e12))
            throw std::invalid_argument(
                "the sample rate must be above 0 and at most 1e12");
        if (delay && std::abs(double(*delay)) > 1e15)
            throw std::invalid_argument("the delay must be within 1e15 samples");
        set_tag_propagation_policy(TPP_DONT);
        message_port_register_out(BACKLOG);
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        auto& streams = d_aligner.streams;
        streams.tx_view = view(0, in, available),
        streams.rx_view = view(1, in, available);
        auto* tx_out = static_cast<gr_complex*>(out[0]);
        // A block whose output is full is not called, and could not go on taking tx.
        d_free = free_space();
        space = std::min(space, d_free - 1);

        const int count = d_aligner.run(tx_out, static_cast<gr_complex*>(out[1]), space);
        const need wanted = streams.waiting_for;
        const auto now = clock::now();
        if (count > 0)
            d_progress = now;

        // The scheduler notices this only in a block whose output is full.
        if (space == 0 && (detail()->output(0)->done() || detail()->output(1)->done()))
            return WORK_DONE;
        if (count == 0 && wanted == need::nothing)
            return finish(tx_out, space);

        d_pacer.watch(streams, now);
        const bool live = d_pacer.live(streams);
        absorb(live, now);
        if (live)
            report_backlog(now);

        pass_tags(0, d_aligner.tx_out_tags, count);
        pass_tags(1, d_aligner.rx_out_tags, count);
        const int64_t tx_taken = streams.tx.samples.end() - d_read[0];
        const int64_t rx_taken = streams.rx.end() - d_read[1];
        d_read[0] += tx_taken, d_read[1] += rx_taken;
        consume(0, tx_taken);
        consume(1, rx_taken);
        if (count == 0 && tx_taken == 0 && rx_taken == 0)
            wait(wanted, live, now);
        else if (live && wanted == need::rx && count > 0 && count < FEW_SAMPLES)
            nap(NAP_MICROSECONDS);
        return count;
    }

private:
    void reset() override
    {
        d_aligner = d_fresh;
        d_read = d_tagged = {};
        d_tail_written = 0;
        d_pacer = pacer(d_live);
        d_progress = clock::now();
    }

    void resume() override
    {
        d_tagged = d_read;
        d_pacer.resume();
        d_aligner.resume(d_unread[0], d_unread[1]);
    }

    input_view view(int port, gr_vector_const_void_star& in, gr_vector_int& available)
    {
        const int64_t first = d_read[port], end = first + available[port];
        for (tag_t& t : tags_between(port, d_tagged[port] - first, available[port])) {
            t.offset += first;
            port == 0 ? d_aligner.add_tx_tag(t) : d_aligner.add_rx_tag(t);
        }
        d_tagged[port] = end;
        return { static_cast<const gr_complex*>(in[port]),
                 first,
                 end,
                 is_last(port, available[port]) };
    }

    void pass_tags(int port, std::vector<tag_t>& tags, int count)
    {
        for (tag_t& t : tags)
            t.offset += count - d_aligner.streams.position;
        forward(tags, port);
        tags.clear();
    }

    // Either input may share its buffer with the radio, or with a model that rx comes
    // from.
    void absorb(bool live, clock::time_point now)
    {
        auto& streams = d_aligner.streams;
        const need wanted = streams.waiting_for;
        const bool stuck = now - d_progress > FILE_PATIENCE;
        const bool wants_rx = wanted == need::rx || wanted == need::rx_ahead;
        if (stuck && wants_rx)
            d_eager_until = now + EAGER_FOR;
        if (live || !streams.limits.waits_for_tx || (now < d_eager_until && wants_rx))
            streams.absorb_tx();
        if (live ? stuck || streams.rx.size() > 0 : stuck && wanted == need::tx)
            streams.absorb_rx();
    }

    // Waiting any longer for a filter would starve the transmitter.
    void report_backlog(clock::time_point now)
    {
        const auto& streams = d_aligner.streams;
        const bool urgent = d_pacer.backlog_is_paced(streams, now) &&
                            streams.rx.size() > streams.MAX_HELD / 2 &&
                            streams.waiting_for == need::space &&
                            now - d_progress > STALLED;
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

    int finish(gr_complex* out, int space)
    {
        if (d_tail_written == kernel::MARGIN || d_aligner.streams.position == 0)
            return WORK_DONE;
        gr_complex tail[kernel::MARGIN];
        d_aligner.read_tail(tail);
        const int count = std::min(kernel::MARGIN - d_tail_written, space);
        std::copy_n(tail + d_tail_written, count, out);
        d_tail_written += count;
        if (count == 0)
            wait_for_space(100'000, d_free);
        produce(0, count);
        return WORK_CALLED_PRODUCE;
    }

    const aligner d_fresh;
    const std::optional<bool> d_live;
    aligner d_aligner;
    pacer d_pacer;
    std::array<int64_t, 2> d_read{},
        d_tagged{}; // samples consumed, and searched for tags
    int d_tail_written = 0, d_free = 0;

    clock::time_point d_progress, d_eager_until;
    bool d_was_urgent = false;
};

align::sptr align::make(std::optional<int64_t> delay,
                        int max_delay,
                        double samp_rate,
                        bool watch,
                        std::optional<bool> live)
{
    return gnuradio::make_block_sptr<align_impl>(
        delay, max_delay, samp_rate, watch, live);
}

} // namespace gr::fdsic
