#include "kernel/window/window_cutter.h"
#include "messages.h"
#include "stream_block.h"
#include <gnuradio/fdsic/calibration_capture.h>
#include <gnuradio/io_signature.h>
#include <optional>

namespace gr::fdsic {

namespace {
const pmt::pmt_t WINDOW = pmt::mp("window"), TRIGGER = pmt::mp("trigger");

int64_t checked_length(int64_t length)
{
    if (length < 1 || length > kernel::MAX_WINDOW)
        throw std::invalid_argument("a calibration is 1 to 4194304 samples long, not " +
                                    std::to_string(length));
    return length;
}
} // namespace

class calibration_capture_impl : public calibration_capture, public stream_block
{
public:
    calibration_capture_impl(const std::vector<interval>& intervals,
                             int64_t period,
                             int64_t length,
                             const std::string& tag,
                             bool warm_up)
        : gr::block("calibration_capture",
                    io_signature::make(2, 2, sizeof(gr_complex)),
                    io_signature::make(2, 2, sizeof(gr_complex))),
          d_intervals(intervals),
          d_period(period),
          d_length(checked_length(length)),
          d_tag(tag.empty() ? pmt::PMT_NIL : pmt::mp(tag)),
          d_warm_up(warm_up)
    {
        if (period != 0 && period < length)
            throw std::invalid_argument("the period must be 0, or at least the length");
        for (const auto& [start, samples] : intervals) {
            checked_length(samples);
            if (start < 0)
                throw std::invalid_argument("a calibration cannot start before sample 0");
        }
        set_tag_propagation_policy(TPP_DONT);
        message_port_register_out(WINDOW);
        handle("trigger", [this](const pmt::pmt_t& message) { trigger(message); });
        reset();
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        // subtract names a sample one buffer ahead of its own, which `space` cannot pass,
        // and posts that before it frees more space. So no request is ever late.
        handle_queued(TRIGGER);

        const auto* rx = static_cast<const gr_complex*>(in[1]);
        auto* tx = static_cast<gr_complex*>(out[0]);
        const bool tx_ended = is_last(0, available[0]);
        if (is_last(1, available[1]) && available[1] == 0)
            return finish(
                static_cast<const gr_complex*>(in[0]), available[0], tx_ended, tx, space);
        const int count =
            std::min({ space, available[1], tx_ended ? space : available[0] });
        if (count == 0) {
            wait_for_input(100'000);
            return 0;
        }
        const int given = std::min(count, available[0]);
        std::copy_n(static_cast<const gr_complex*>(in[0]), given, tx);
        std::fill(tx + given, tx + count, gr_complex{});
        std::copy_n(rx, count, static_cast<gr_complex*>(out[1]));

        int done = 0;
        for (const auto& [index, t] : forward_tags(given, count)) {
            d_cutter->push(tx + done, rx + done, index - done);
            done = index;
            if (t.key == d_tag)
                start_tagged_window(t.value);
            else
                d_cutter->mark_break();
        }
        d_cutter->push(tx + done, rx + done, count - done);
        publish(count);
        consume(0, given);
        consume(1, count);
        return count;
    }

private:
    void reset() override
    {
        int64_t automatic_from = d_intervals.empty() ? 0 : kernel::NEVER;
        for (const auto& [start, length] : d_intervals)
            automatic_from = std::min(automatic_from, start + length);
        d_cutter.emplace(kernel::refresh_schedule(d_length, d_period, d_warm_up),
                         is_automatic() ? automatic_from : kernel::NEVER,
                         d_cutter ? d_cutter->next_id() : 0);
        for (const auto& [start, length] : d_intervals)
            d_cutter->request(start, length);
        d_tail = -1;
        d_last_request = {};
    }

    void resume() override { d_cutter->mark_break(); }

    bool is_automatic() const { return d_period > 0 || d_warm_up; }

    void trigger(const pmt::pmt_t& message)
    {
        if (has_field(message, "relax"))
            return d_cutter->relax(to_integer(field(message, "relax")),
                                   pmt::to_long(field(message, "id")));
        if (has_field(message, "refresh")) {
            const bool refreshed =
                d_cutter->refresh(to_integer(field(message, "refresh")));
            if (refreshed || !has_field(message, "requested"))
                return;
        }
        const auto optional = [&](const char* name, int64_t otherwise) {
            return has_field(message, name) ? to_integer(field(message, name))
                                            : otherwise;
        };
        request(optional("start", 0), checked_length(optional("length", d_length)));
    }

    // One that lies mostly within the last adds little, and a flood of them would hold
    // each sample many times over.
    void request(int64_t start, int64_t length)
    {
        start = std::max(start, d_cutter->position());
        const auto [last_start, last_length] = d_last_request;
        if (start >= last_start && 2 * (last_start + last_length - start) > length)
            return;
        d_last_request = { start, length };
        d_cutter->request(start, length);
    }

    void start_tagged_window(const pmt::pmt_t& value)
    {
        const bool has_length = pmt::is_integer(value) || pmt::is_uint64(value);
        try {
            request(0, has_length ? checked_length(to_integer(value)) : d_length);
        } catch (const std::invalid_argument& error) {
            d_logger->warn("ignored a tag: {}", error.what());
        }
    }

    // Returns those that matter here, by their index in this call.
    std::multimap<int, tag_t> forward_tags(int tx_count, int rx_count)
    {
        std::multimap<int, tag_t> found;
        for (const auto& [port, count] :
             { std::pair(0, tx_count), std::pair(1, rx_count) }) {
            const auto tags = tags_between(port, 0, count);
            forward(tags, port);
            for (const tag_t& t : tags)
                if (t.key == d_tag || t.key == tag::LOST)
                    found.emplace(t.offset, t);
        }
        return found;
    }

    void publish(int count)
    {
        // With nobody to compute a filter, subtract must not be told to wait for one.
        const bool heard = !pmt::is_null(message_subscribers(WINDOW));
        const int64_t first = d_cutter->position() - count;
        auto& due = d_cutter->due;
        for (; !due.empty() && due.begin()->first < first + count; due.erase(due.begin()))
            if (const auto [at, id] = *due.begin(); heard)
                add_item_tag(
                    0, nitems_written(0) + at - first, tag::DUE, pmt::from_long(id));

        for (const kernel::window& w : d_cutter->complete)
            message_port_pub(
                WINDOW,
                with_fields(pmt::make_dict(),
                            { { "id", pmt::from_long(w.id) },
                              { "automatic", pmt::from_bool(w.automatic) },
                              { "start", pmt::from_long(w.plan.start) },
                              { "due", pmt::from_long(w.plan.due) },
                              { "tx", pmt::init_c32vector(w.tx.size(), w.tx) },
                              { "rx", pmt::init_c32vector(w.rx.size(), w.rx) },
                              { "tx_power", pmt::from_double(w.tx_power) },
                              { "alpha", pmt::from_complex(1, 0) } }));
        d_cutter->complete.clear();
    }

    // rx has ended. Up to MARGIN more tx samples still belong to its last ones.
    int
    finish(const gr_complex* tx, int available, bool tx_ended, gr_complex* out, int space)
    {
        if (d_tail < 0) {
            if (available < kernel::MARGIN && !tx_ended) {
                wait_for_input(100'000);
                return 0;
            }
            d_tail = std::min(available, kernel::MARGIN);
            d_cutter->finish(tx, d_tail);
            publish(0);
        }
        if (d_tail == 0)
            return WORK_DONE;
        const int count = std::min(d_tail, space);
        std::copy_n(tx, count, out);
        d_tail -= count;
        consume(0, count);
        produce(0, count);
        return WORK_CALLED_PRODUCE;
    }

    const std::vector<interval> d_intervals;
    const int64_t d_period, d_length;
    const pmt::pmt_t d_tag;
    const bool d_warm_up;
    std::optional<kernel::window_cutter> d_cutter;
    interval d_last_request; // by a tag or a trigger
    int d_tail = -1;         // tx samples left to pass on after rx's end
};

calibration_capture::sptr
calibration_capture::make(const std::vector<interval>& intervals,
                          int64_t period,
                          int64_t length,
                          const std::string& tag,
                          bool warm_up)
{
    return gnuradio::make_block_sptr<calibration_capture_impl>(
        intervals, period, length, tag, warm_up);
}

} // namespace gr::fdsic
