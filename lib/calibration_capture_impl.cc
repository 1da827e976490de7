#include "kernel/window/window_cutter.h"
#include "messages.h"
#include "stream_block.h"
#include <gnuradio/fdsic/calibration_capture.h>
#include <gnuradio/io_signature.h>
#include <optional>

namespace gr::fdsic {

namespace {
const pmt::pmt_t TRIGGER = pmt::mp("trigger");

int64_t checked_length(int64_t length)
{
    if (length < 1 || length > kernel::MAX_WINDOW)
        throw std::invalid_argument("a calibration is 1 to 4194304 samples long, not " +
                                    std::to_string(length));
    return length;
}

// The stride and α̂ are those of the loudest transmitter.
pmt::pmt_t describe_tx(const kernel::window& w)
{
    std::vector<gr_complex> rows;
    for (const auto& row : w.tx)
        rows.insert(rows.end(), row.begin(), row.end());
    const auto loudest = std::max_element(w.tx_powers.begin(), w.tx_powers.end());
    return with_fields(
        pmt::make_dict(),
        { { "tx", pmt::init_c32vector(rows.size(), rows) },
          { "tx_power", pmt::from_double(*loudest) },
          { "tx_powers", pmt::init_f64vector(w.tx_powers.size(), w.tx_powers) },
          { "loudest", pmt::from_long(loudest - w.tx_powers.begin()) } });
}
} // namespace

class calibration_capture_impl : public calibration_capture, public stream_block
{
public:
    calibration_capture_impl(const std::vector<interval>& intervals,
                             int64_t period,
                             int64_t length,
                             const std::string& tag,
                             bool warm_up,
                             int tx_channels,
                             int rx_channels,
                             int64_t automatic_length)
        : gr::block("calibration_capture",
                    channel_ports(tx_channels, rx_channels),
                    channel_ports(tx_channels, rx_channels)),
          d_intervals(intervals),
          d_period(period),
          d_length(checked_length(length)),
          d_automatic_length(automatic_length ? checked_length(automatic_length)
                                              : length),
          d_tag(tag.empty() ? pmt::PMT_NIL : pmt::mp(tag)),
          d_warm_up(warm_up),
          d_tx_channels(tx_channels),
          d_ids{ rx_channels },
          d_receivers(rx_channels)
    {
        if (period != 0 && period < d_automatic_length)
            throw std::invalid_argument("the period must be 0, or at least the length");
        for (const auto& [start, samples] : intervals) {
            checked_length(samples);
            if (start < 0)
                throw std::invalid_argument("a calibration cannot start before sample 0");
        }
        set_tag_propagation_policy(TPP_DONT);
        for (int j = 0; j < rx_channels; j++) {
            d_ports.push_back(
                pmt::mp("window" + (rx_channels > 1 ? std::to_string(j) : "")));
            message_port_register_out(d_ports.back());
        }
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

        const auto [rx_count, rx_ended] = in_step(d_tx_channels, available);
        int tx_count = std::numeric_limits<int>::max(); // past its end, tx is zero
        for (int a = 0; a < d_tx_channels; a++)
            if (!is_last(a, available[a]))
                tx_count = std::min(tx_count, available[a]);
        if (rx_ended && rx_count == 0)
            return finish(in, available, tx_count, out, space);
        const int count = std::min({ space, rx_count, tx_count });
        if (count == 0) {
            wait_for_input(100'000);
            return 0;
        }
        std::vector<std::vector<tag_t>> tags;
        for (size_t port = 0; port < in.size(); port++) {
            const int given = std::min(count, available[port]);
            auto* copy = static_cast<gr_complex*>(out[port]);
            std::copy_n(static_cast<const gr_complex*>(in[port]), given, copy);
            std::fill(copy + given, copy + count, gr_complex{});
            forward(tags.emplace_back(tags_between(port, 0, given)), port);
        }
        for (size_t j = 0; j < d_receivers.size(); j++) {
            cut(d_receivers[j],
                transmitters(out),
                static_cast<const gr_complex*>(in[d_tx_channels + j]),
                count,
                marks(tags, j));
            publish(j, count);
        }
        for (size_t port = 0; port < in.size(); port++)
            consume(port, std::min(count, available[port]));
        return count;
    }

private:
    struct receiver {
        std::optional<kernel::window_cutter> cutter;
        interval last_request; // by a tag or a trigger
    };

    void reset() override
    {
        int64_t automatic_from = d_intervals.empty() ? 0 : kernel::NEVER;
        for (const auto& [start, length] : d_intervals)
            automatic_from = std::min(automatic_from, start + length);
        for (auto& [cutter, last_request] : d_receivers) {
            cutter.emplace(kernel::refresh_schedule(
                               d_automatic_length, d_period, d_warm_up, d_tx_channels),
                           is_automatic() ? automatic_from : kernel::NEVER,
                           cutter ? cutter->next_id() : 0,
                           d_tx_channels);
            for (const auto& [start, length] : d_intervals)
                cutter->request(start, length);
            last_request = {};
        }
        d_tail = -1;
    }

    void resume() override
    {
        for (receiver& r : d_receivers)
            r.cutter->mark_break();
    }

    template <typename Ports>
    kernel::channel_pointers transmitters(const Ports& ports, int skipped = 0) const
    {
        kernel::channel_pointers tx{};
        for (int a = 0; a < d_tx_channels; a++)
            tx[a] = static_cast<const gr_complex*>(ports[a]) + skipped;
        return tx;
    }

    bool is_automatic() const { return d_period > 0 || d_warm_up; }

    void trigger(const pmt::pmt_t& message)
    {
        for (int j = 0; j < int(d_receivers.size()); j++)
            if (!has_field(message, "receiver") ||
                to_integer(field(message, "receiver")) == j)
                trigger(d_receivers[j], message);
    }

    void trigger(receiver& r, const pmt::pmt_t& message)
    {
        if (has_field(message, "relax"))
            return r.cutter->relax(to_integer(field(message, "relax")),
                                   d_ids.count(pmt::to_long(field(message, "id"))));
        if (has_field(message, "refresh")) {
            const bool refreshed =
                r.cutter->refresh(to_integer(field(message, "refresh")));
            if (refreshed || !has_field(message, "requested"))
                return;
        }
        const auto optional = [&](const char* name, int64_t otherwise) {
            return has_field(message, name) ? to_integer(field(message, name))
                                            : otherwise;
        };
        request(r, optional("start", 0), checked_length(optional("length", d_length)));
    }

    // One that lies mostly within the last adds little, and a flood of them would hold
    // each sample many times over.
    static void request(receiver& r, int64_t start, int64_t length)
    {
        start = std::max(start, r.cutter->position());
        const auto [last_start, last_length] = r.last_request;
        if (start >= last_start && 2 * (last_start + last_length - start) > length)
            return;
        r.last_request = { start, length };
        r.cutter->request(start, length);
    }

    void start_tagged_window(receiver& r, const pmt::pmt_t& value)
    {
        const bool has_length = pmt::is_integer(value) || pmt::is_uint64(value);
        try {
            request(r, 0, has_length ? checked_length(to_integer(value)) : d_length);
        } catch (const std::invalid_argument& error) {
            d_logger->warn("ignored a tag: {}", error.what());
        }
    }

    // The tags that matter here, by their index in this call.
    std::multimap<int, tag_t> marks(const std::vector<std::vector<tag_t>>& tags,
                                    int receiver) const
    {
        std::multimap<int, tag_t> found;
        for (int a = 0; a <= d_tx_channels; a++)
            for (const tag_t& t : tags[a < d_tx_channels ? a : a + receiver])
                if (t.key == d_tag || t.key == tag::LOST)
                    found.emplace(t.offset, t);
        return found;
    }

    void cut(receiver& r,
             const kernel::channel_pointers& tx,
             const gr_complex* rx,
             int count,
             const std::multimap<int, tag_t>& tags)
    {
        int done = 0;
        for (const auto& [index, t] : tags) {
            r.cutter->push(transmitters(tx, done), rx + done, index - done);
            done = index;
            if (t.key == d_tag)
                start_tagged_window(r, t.value);
            else
                r.cutter->mark_break();
        }
        r.cutter->push(transmitters(tx, done), rx + done, count - done);
    }

    void publish(int j, int count)
    {
        kernel::window_cutter& cutter = *d_receivers[j].cutter;
        // With nobody to compute a filter, subtract must not be told to wait for one.
        const bool heard = !pmt::is_null(message_subscribers(d_ports[j]));
        const int64_t first = cutter.position() - count;
        auto& due = cutter.due;
        for (; !due.empty() && due.begin()->first < first + count; due.erase(due.begin()))
            if (const auto [id, automatic] = due.begin()->second; heard)
                add_item_tag(0,
                             nitems_written(0) + due.begin()->first - first,
                             tag::DUE,
                             pmt::from_long(d_ids.of(j, id)),
                             automatic ? tag::AUTOMATIC : pmt::PMT_F);

        for (const kernel::window& w : cutter.complete)
            message_port_pub(
                d_ports[j],
                with_fields(describe_tx(w),
                            { { "id", pmt::from_long(d_ids.of(j, w.id)) },
                              { "automatic", pmt::from_bool(w.automatic) },
                              { "start", pmt::from_long(w.plan.start) },
                              { "due", pmt::from_long(w.plan.due) },
                              { "rx", pmt::init_c32vector(w.rx.size(), w.rx) },
                              { "alpha", pmt::from_complex(1, 0) } }));
        cutter.complete.clear();
    }

    // rx has ended. Up to MARGIN more tx samples still belong to its last ones.
    int finish(gr_vector_const_void_star& in,
               gr_vector_int& available,
               int tx_count,
               gr_vector_void_star& out,
               int space)
    {
        if (d_tail < 0) {
            if (tx_count < kernel::MARGIN) {
                wait_for_input(100'000);
                return 0;
            }
            d_tail = std::min(*std::min_element(&available[0], &available[d_tx_channels]),
                              kernel::MARGIN);
            for (size_t j = 0; j < d_receivers.size(); j++) {
                d_receivers[j].cutter->finish(transmitters(in), d_tail);
                publish(j, 0);
            }
        }
        if (d_tail == 0)
            return WORK_DONE;
        const int count = std::min(d_tail, space);
        d_tail -= count;
        for (int a = 0; a < d_tx_channels; a++) {
            std::copy_n(static_cast<const gr_complex*>(in[a]),
                        count,
                        static_cast<gr_complex*>(out[a]));
            consume(a, count);
            produce(a, count);
        }
        return WORK_CALLED_PRODUCE;
    }

    const std::vector<interval> d_intervals;
    const int64_t d_period, d_length, d_automatic_length;
    const pmt::pmt_t d_tag;
    const bool d_warm_up;
    const int d_tx_channels;
    const window_ids d_ids;
    std::vector<receiver> d_receivers;
    std::vector<pmt::pmt_t> d_ports;
    int d_tail = -1; // tx samples left to pass on after rx's end
};

calibration_capture::sptr
calibration_capture::make(const std::vector<interval>& intervals,
                          int64_t period,
                          int64_t length,
                          const std::string& tag,
                          bool warm_up,
                          int tx_channels,
                          int rx_channels,
                          int64_t automatic_length)
{
    return gnuradio::make_block_sptr<calibration_capture_impl>(intervals,
                                                               period,
                                                               length,
                                                               tag,
                                                               warm_up,
                                                               tx_channels,
                                                               rx_channels,
                                                               automatic_length);
}

} // namespace gr::fdsic
