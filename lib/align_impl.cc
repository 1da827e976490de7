#include "aligner.h"
#include "stream_block.h"
#include <chrono>
#include <gnuradio/fdsic/align.h>
#include <gnuradio/io_signature.h>

namespace gr::fdsic {

namespace {
using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

const pmt::pmt_t BACKLOG = pmt::mp("backlog");
constexpr int LARGEST_MAX_DELAY = 1 << 21;

// A file that is merely slow to arrive must not be taken for a transmitter that is idle.
// Once tx has kept rx waiting for this long in all, it is never waited for between
// bursts.
constexpr auto IDLE_PATIENCE = 250ms, UNPACED_IDLE_PATIENCE = 2000ms;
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
          d_fresh(delay, max_delay, samp_rate, watch),
          d_live(live),
          d_aligner(d_fresh)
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
        const input_view tx = view(0, in, available), rx = view(1, in, available);
        auto* tx_out = static_cast<gr_complex*>(out[0]);
        // A block whose output is full is not called, and could not go on taking tx.
        d_free = free_space();
        space = std::min(space, d_free - 1);

        const int count =
            d_aligner.run(tx, rx, tx_out, static_cast<gr_complex*>(out[1]), space);
        const auto need = d_aligner.needs();
        const bool live = d_live.value_or(d_aligner.has_time_stamps());
        const auto now = clock::now();
        if (count > 0)
            d_progress = now;

        // The scheduler notices this only in a block whose output is full.
        if (space == 0 && (detail()->output(0)->done() || detail()->output(1)->done()))
            return WORK_DONE;
        if (count == 0 && need == aligner::need::nothing)
            return finish(tx_out, space);

        // tx may share its buffer with the radio, or with a model that rx comes from.
        const bool stuck = now - d_progress > FILE_PATIENCE;
        if (stuck && need == aligner::need::rx)
            d_eager_until = now + EAGER_FOR;
        if (live || (now < d_eager_until && need == aligner::need::rx))
            d_aligner.absorb_tx(tx);
        if (live ? stuck || d_aligner.rx_held() > 0 : stuck && need == aligner::need::tx)
            d_aligner.absorb_rx(rx);
        if (live)
            watch_live_streams(rx, now);

        pass_tags(0, d_aligner.tx_out_tags, count);
        pass_tags(1, d_aligner.rx_out_tags, count);
        const int64_t tx_taken = d_aligner.tx_taken() - tx.first;
        const int64_t rx_taken = d_aligner.rx_taken() - rx.first;
        d_read[0] += tx_taken, d_read[1] += rx_taken;
        consume(0, tx_taken);
        consume(1, rx_taken);
        if (count == 0 && tx_taken == 0 && rx_taken == 0)
            wait(need, live, now);
        else if (live && need == aligner::need::rx && count > 0 && count < FEW_SAMPLES)
            nap(NAP_MICROSECONDS);
        return count;
    }

private:
    void reset() override
    {
        d_aligner = d_fresh;
        d_read = d_tagged = {};
        d_tail_written = 0;
        d_idle_wait = {};
        d_progress = d_last_call = clock::now();
    }

    void resume() override
    {
        d_tagged = d_read;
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
            t.offset += count - d_aligner.position();
        forward(tags, port);
        tags.clear();
    }

    void watch_live_streams(const input_view& rx, clock::time_point now)
    {
        const auto need = d_aligner.needs();
        if (d_was_idle)
            d_idle_wait += now - d_last_call;
        d_was_idle = need == aligner::need::tx && d_aligner.between_bursts();
        d_last_call = now;

        // A file with time stamps fills the buffers far faster than the sample rate.
        const int64_t backlog = d_aligner.rx_held();
        if (backlog < aligner::MAX_HELD / 64)
            d_caught_up = now;
        const std::chrono::duration<double> behind = now - d_caught_up;
        const bool paced =
            backlog - aligner::MAX_HELD / 64 < 1.5 * d_aligner.rate() * behind.count() &&
            backlog < aligner::MAX_HELD && !rx.is_last;
        d_aligner.set_live(d_idle_wait > (paced ? IDLE_PATIENCE : UNPACED_IDLE_PATIENCE));

        // Waiting any longer for a filter would starve the transmitter.
        const bool urgent = paced && backlog > aligner::MAX_HELD / 2 &&
                            need == aligner::need::space && now - d_progress > STALLED;
        if (urgent && !d_was_urgent)
            message_port_pub(BACKLOG, pmt::mp("hurry"));
        d_was_urgent = urgent;
    }

    void wait(aligner::need need, bool live, clock::time_point now)
    {
        const bool brief = now - d_progress < FILE_PATIENCE;
        if (need != aligner::need::space)
            wait_for_input(brief || d_was_idle ? 2'000 : 100'000);
        else if (!live)
            wait_for_space(100'000, d_free);
        else if (now - d_progress < 200us) // a default buffer holds 330 µs of tx
            wait_for_space(100, d_free);
        else
            wait_for_input(500);
    }

    int finish(gr_complex* out, int space)
    {
        if (d_tail_written == kernel::MARGIN || d_aligner.position() == 0)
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
    std::array<int64_t, 2> d_read{},
        d_tagged{}; // samples consumed, and searched for tags
    int d_tail_written = 0, d_free = 0;

    clock::time_point d_progress, d_last_call, d_caught_up, d_eager_until;
    clock::duration d_idle_wait{};
    bool d_was_idle = false, d_was_urgent = false;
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
