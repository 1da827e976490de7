#include "align/stream_tags.h"
#include "stream_block.h"
#include "subtract/commands.h"
#include "subtract/filter_inbox.h"
#include "subtract/filter_message.h"
#include "subtract/status_report.h"
#include "subtract/tx_input.h"
#include "subtract/tx_tags.h"
#include <atomic>
#include <gnuradio/fdsic/subtract.h>
#include <gnuradio/io_signature.h>
#include <mutex>

namespace gr::fdsic {

namespace {
using kernel::BEFORE, kernel::FRAME;

const pmt::pmt_t STATUS = pmt::mp("status"), TRIGGER = pmt::mp("trigger");

// A tracker that starts frozen first learns for as long as a calibration lasts.
constexpr int64_t FIRST_LESSON = 1 << 16;

} // namespace

class subtract_impl : public subtract, public stream_block
{
public:
    subtract_impl(bool track,
                  int64_t status_interval,
                  double samp_rate,
                  int tx_channels,
                  int rx_channels,
                  std::optional<bool> live)
        : gr::block("subtract",
                    channel_ports(tx_channels, rx_channels),
                    io_signature::make(std::max(rx_channels, 1),
                                       std::max(rx_channels, 1),
                                       sizeof(gr_complex))),
          d_track(track),
          d_status_interval(status_interval),
          d_rate_hz(samp_rate),
          d_tx_channels(tx_channels),
          d_rx_channels(rx_channels),
          d_ids{ rx_channels },
          d_live(live)
    {
        if (status_interval < 1)
            throw std::invalid_argument("the status interval must be at least 1 sample");
        if (!(samp_rate > 0 && samp_rate <= 1e12))
            throw std::invalid_argument(
                "the sample rate must be above 0 and at most 1e12");
        set_history(BEFORE + 1);
        set_output_multiple(FRAME);
        set_tag_propagation_policy(TPP_DONT);
        message_port_register_out(STATUS);
        message_port_register_out(TRIGGER);
        handle("filter", [this](const pmt::pmt_t& message) { receive_filter(message); });
        handle("control", [this](const pmt::pmt_t& message) {
            for (const auto& [name, on] : parse_commands(message))
                obey(name, on);
        });
        // These trail the damaged samples by up to 100 ms, by when the residual has long
        // shown the fault. So they only explain it.
        handle("async_msgs", [this](const pmt::pmt_t& message) {
            for (const std::string& fault : parse_tx_faults(message)) {
                d_stream.tx_faults++;
                d_stream.radio_reason = "the transmitter last reported " + fault;
            }
        });
        reset();
    }

    void set_freeze(bool freeze) override { d_frozen = freeze; }
    bool freeze() const override { return d_frozen; }
    void set_bypass(bool bypass) override { d_bypassed = bypass; }
    bool bypass() const override { return d_bypassed; }
    void recalibrate() override { d_recalibrate = true; }

    pmt::pmt_t status(int receiver) const override
    {
        if (receiver < 0 || receiver >= d_rx_channels)
            throw std::invalid_argument(
                "there is no receiver " + std::to_string(receiver) +
                "; they are numbered from 0 to " + std::to_string(d_rx_channels - 1));
        const std::lock_guard lock(d_status_mutex);
        return d_status[receiver];
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        for (int a = 0; a < d_tx_channels; a++)
            d_tx[a].open(in[a], available[a], is_last(a, available[a]));
        const auto [rx_items, rx_ended] = in_step(d_tx_channels, available);
        const int rx_count = rx_items - BEFORE;
        if (rx_count <= 0 && rx_ended) {
            for (int j = 0; j < d_rx_channels; j++)
                publish_status(j);
            return WORK_DONE;
        }
        const std::vector<tx_tag> tags = our_tags();
        while (const pmt::pmt_t missed = d_inbox.take_missed(d_stream.position))
            install(missed, false);

        const std::vector<tag_t> rx_tags = tags_between(d_tx_channels, 0, rx_count);
        const auto stamp = std::find_if(rx_tags.begin(), rx_tags.end(), [](auto& t) {
            return t.key == stream_tags::RX_TIME;
        });
        const int first_stamp = stamp == rx_tags.end() ? rx_count : stamp->offset;

        // Frames begin at 0 and at each of our tags, wherever the scheduler cuts.
        int done = 0;
        for (auto first = tags.begin(); done < rx_count && done + FRAME <= space;) {
            const auto next = std::find_if(
                first, tags.end(), [=](auto& t) { return int(t.offset) > done; });
            int count =
                next_frame_length(first, next, tags.end(), done, d_estimator->frame());
            if (rx_ended)
                count = std::min(count, rx_count - done);
            if (done + count > rx_count ||
                !std::all_of(d_tx.begin(), d_tx.end(), [=](auto& tx) {
                    return tx.reaches(done + count);
                }))
                break;
            d_stamped |= first_stamp <= done;
            if (!std::all_of(first, next, [this](auto& t) {
                    return t.key != tag::DUE || is_optional(t) ||
                           d_inbox.may_pass(pmt::to_long(t.value));
                }))
                break;
            for (auto t = first; t != next; ++t)
                apply(*t, std::any_of(first, next, [=](auto& other) {
                    return other.key == tag::LOST && other.tx == t->tx;
                }));
            process(in, out, done, count);
            done += count, first = next;
        }
        d_stamped |= first_stamp < done;
        if (done == 0) {
            wait_for_input(100'000);
            return 0;
        }
        for (int a = 0; a < d_tx_channels; a++)
            consume(a, d_tx[a].close(done));
        for (int j = 0; j < d_rx_channels; j++) {
            forward(tags_between(d_tx_channels + j, 0, done), j);
            consume(d_tx_channels + j, done);
        }
        return done;
    }

private:
    void reset() override
    {
        d_estimator =
            std::make_unique<kernel::estimator>(d_tx_channels, d_rx_channels, d_rate_hz);
        d_tx.assign(d_tx_channels, {});
        d_stream = {}, d_inbox = {};
        d_stamped = false;
        d_stream.tx.resize(d_tx_channels);
        d_skipped = d_taught = 0;
        d_reports.clear();
        for (int j = 0; j < d_rx_channels; j++) {
            d_reports.emplace_back(
                j, std::max<int64_t>(d_status_interval, FRAME), d_rate_hz);
            store_status(j);
        }
    }

    void resume() override { d_inbox.resume(); }

    std::vector<tx_tag> our_tags()
    {
        std::vector<tx_tag> tags;
        for (int a = 0; a < d_tx_channels; a++)
            for (const tag_t& t : tags_between(a, 0, d_tx[a].count()))
                if (is_ours(t))
                    tags.push_back({ t, a });
        std::stable_sort(tags.begin(), tags.end(), tag_t::offset_compare);
        return tags;
    }

    kernel::mode mode() const
    {
        return !d_track          ? kernel::mode::fixed
               : d_stream.frozen ? kernel::mode::held
                                 : kernel::mode::adaptive;
    }

    void process(gr_vector_const_void_star& in,
                 gr_vector_void_star& outputs,
                 int first,
                 int count)
    {
        const gr_complex *tx[kernel::MAX_CHANNELS], *rx[kernel::MAX_CHANNELS];
        gr_complex* out[kernel::MAX_CHANNELS];
        for (int a = 0; a < d_tx_channels; a++)
            tx[a] = d_tx[a].frame(first, count);
        for (int j = 0; j < d_rx_channels; j++) {
            rx[j] =
                static_cast<const gr_complex*>(in[d_tx_channels + j]) + BEFORE + first;
            out[j] = static_cast<gr_complex*>(outputs[j]) + first;
        }
        d_stream.frozen = d_frozen && (!d_track || d_taught >= FIRST_LESSON);
        d_stream.bypassed = d_bypassed;
        const auto& frames = d_estimator->process(tx, rx, out, count, mode());
        d_stream.position += count;
        d_taught += frames[0].transmitting ? count : 0;

        const bool requested = d_recalibrate && d_recalibrate.exchange(false);
        for (int j = 0; j < d_rx_channels; j++) {
            if (d_stream.bypassed)
                std::copy_n(rx[j], count, out[j]);
            kernel::receiver& receiver = d_estimator->receiver(j);
            if (requested) {
                receiver.release();
                request(j, "refresh", { { "requested", pmt::PMT_T } });
            }
            if (d_reports[j].add(frames[j], count, d_stream, receiver.is_ready()) ||
                d_reports[j].samples() >= d_status_interval)
                publish_status(j);
        }
    }

    // calibration_capture cannot be more than a buffer ahead, so it has yet to reach
    // this.
    void request(int receiver, const char* what, fields details = {})
    {
        const int64_t ahead =
            detail()->input(d_tx_channels + receiver)->max_possible_items_available() + 1;
        message_port_pub(
            TRIGGER,
            with_fields(with_fields(pmt::make_dict(), details),
                        { { "receiver", pmt::from_long(receiver) },
                          { what, pmt::from_long(d_stream.position + ahead) } }));
    }

    // A radio is not kept waiting for an automatic filter, which the tracker can do
    // without.
    bool is_optional(const tx_tag& due) const
    {
        return due.srcid == tag::AUTOMATIC && d_track && d_live.value_or(d_stamped);
    }

    void take_filter(long id)
    {
        if (const pmt::pmt_t filter = d_inbox.take(id))
            return install(filter, true);
        if (d_reports[d_ids.receiver(id)].late_filters++ == 0 && d_inbox.is_abandoned())
            d_logger->warn(
                "no filter came; is icl_predictor connected to the filter port?");
    }

    void apply(const tx_tag& t, bool after_loss)
    {
        tx_status& tx = d_stream.tx[t.tx];
        if (t.key == tag::DUE) {
            // A longer window could teach the tracker nothing that the stream has not.
            if (const int j = d_ids.receiver(pmt::to_long(t.value));
                d_track && t.srcid == tag::AUTOMATIC &&
                d_estimator->receiver(j).state.is_known())
                request(j, "relax", { { "id", t.value } });
            if (is_optional(t))
                d_inbox.forgo(pmt::to_long(t.value));
            else
                take_filter(pmt::to_long(t.value));
        } else if (t.key == tag::LOST) {
            // Each tx tells of the same loss, perhaps at another sample.
            tx.lost += std::min<int64_t>(pmt::to_long(t.value), INT64_MAX - tx.lost);
            d_estimator->skip(std::max<int64_t>(tx.lost - d_skipped, 0));
            d_skipped = std::max(d_skipped, tx.lost);
        } else if (t.key == tag::AMBIGUOUS) {
            tx.ambiguous = pmt::to_bool(t.value);
        } else if (pmt::is_symbol(t.value)) {
            tx.searching = true;
            tx.search_reason = pmt::symbol_to_string(t.value);
        } else {
            // With no loss, the old delay was still right: the channel has slid.
            if (!after_loss && !tx.searching && !pmt::is_null(tx.delay))
                d_estimator->shift(t.tx,
                                   std::clamp<double>(double(pmt::to_long(t.value)) -
                                                          pmt::to_long(tx.delay),
                                                      -kernel::TAPS,
                                                      kernel::TAPS));
            tx.searching = false, tx.delay = t.value;
        }
    }

    int receiver_of(const pmt::pmt_t& filter) const
    {
        if (has_field(filter, "id"))
            return d_ids.receiver(pmt::to_long(field(filter, "id")));
        const int64_t receiver =
            has_field(filter, "receiver") ? to_integer(field(filter, "receiver")) : 0;
        if (receiver < 0 || receiver >= d_rx_channels)
            throw std::invalid_argument("there is no receiver " +
                                        std::to_string(receiver));
        return receiver;
    }

    void receive_filter(const pmt::pmt_t& message)
    {
        if (!has_field(message, "id"))
            return install(message, true);
        d_inbox.receive(pmt::to_long(field(message, "id")),
                        to_integer(field(message, "due")),
                        message);
    }

    // A filter that is not `punctual` may be stale, so it is not trusted.
    void install(const pmt::pmt_t& message, bool punctual)
    {
        install(receiver_of(message), message, punctual);
    }

    void install(int j, const pmt::pmt_t& message, bool punctual)
    try {
        if (has_field(message, "reason")) {
            d_reports[j].filter_reason = pmt::symbol_to_string(field(message, "reason"));
            d_reports[j].model_failed = has_field(message, "failed");
            return;
        }
        kernel::receiver& receiver = d_estimator->receiver(j);
        const kernel::filter_design design = read_design(message, d_tx_channels);
        const bool automatic = pmt::to_bool(field(message, "automatic"));
        // A frozen tracker still takes the first filter that was asked for.
        if (d_frozen && receiver.is_ready() &&
            (!d_track || automatic || receiver.decisions().is_trusted()))
            return;
        auto filter = std::make_unique<kernel::calibrated_filter>(design);
        // When it comes is a matter of chance, which must not show in a tracker's output.
        if (punctual || !automatic || !receiver.is_ready() || !d_track)
            receiver.offer(std::move(filter), punctual && !automatic, mode());
        d_reports[j].model_failed = false;
        d_estimator->set_linear(has_field(message, "linear") &&
                                pmt::to_bool(field(message, "linear")));
        d_reports[j].predicted_residual_db =
            pmt::from_double(10 * std::log10(std::max(design.predicted_residual, 1e-30)));
    } catch (const std::exception& error) {
        d_reports[j].filter_reason = std::string("a filter was refused: ") + error.what();
        d_reports[j].model_failed = true;
        d_logger->warn("{}", d_reports[j].filter_reason);
    }

    void obey(const std::string& name, bool on)
    {
        if (name == "recalibrate")
            d_recalibrate = d_recalibrate || on;
        else if (name == "freeze" || name == "unfreeze")
            d_frozen = on == (name == "freeze");
        else if (name == "bypass" || name == "resume")
            d_bypassed = on == (name == "bypass");
        else if (name == "hurry")
            d_inbox.hurry();
        else
            throw std::invalid_argument("the commands are recalibrate, freeze, unfreeze, "
                                        "bypass and resume, not " +
                                        name);
    }

    void store_status(int j)
    {
        const pmt::pmt_t message = d_reports[j].message(d_stream, *d_estimator);
        const std::lock_guard lock(d_status_mutex);
        d_status[j] = message;
    }

    void publish_status(int j)
    {
        store_status(j);
        message_port_pub(STATUS, status(j));
    }

    const bool d_track;
    const int64_t d_status_interval;
    const double d_rate_hz;
    const int d_tx_channels, d_rx_channels;
    const window_ids d_ids;
    const std::optional<bool> d_live;
    std::atomic<bool> d_frozen = false, d_bypassed = false, d_recalibrate = false;

    std::unique_ptr<kernel::estimator> d_estimator;
    filter_inbox d_inbox;

    bool d_stamped = false; // rx has had a time stamp
    std::vector<tx_input> d_tx;
    int64_t d_skipped = 0, d_taught = 0; // samples

    stream_status d_stream;
    std::vector<status_report> d_reports;
    mutable std::mutex d_status_mutex;
    std::array<pmt::pmt_t, kernel::MAX_CHANNELS> d_status;
};

subtract::sptr subtract::make(bool track,
                              int64_t status_interval,
                              double samp_rate,
                              int tx_channels,
                              int rx_channels,
                              std::optional<bool> live)
{
    return gnuradio::make_block_sptr<subtract_impl>(
        track, status_interval, samp_rate, tx_channels, rx_channels, live);
}

} // namespace gr::fdsic
