#include "kernel/guard/refresh_limiter.h"
#include "stream_block.h"
#include "subtract/commands.h"
#include "subtract/filter_inbox.h"
#include "subtract/status_report.h"
#include <atomic>
#include <gnuradio/fdsic/subtract.h>
#include <gnuradio/io_signature.h>
#include <mutex>

namespace gr::fdsic {

namespace {
using kernel::BEFORE, kernel::AFTER, kernel::FRAME;

const pmt::pmt_t STATUS = pmt::mp("status"), TRIGGER = pmt::mp("trigger");

// Anybody may put a tag with one of our keys on the stream.
bool is_ours(const tag_t& t)
{
    const bool count = pmt::is_integer(t.value) && pmt::to_long(t.value) >= 0;
    if (t.key == tag::DELAY)
        return pmt::is_integer(t.value) || pmt::is_symbol(t.value);
    return t.key == tag::AMBIGUOUS ? pmt::is_bool(t.value)
                                   : count && (t.key == tag::DUE || t.key == tag::LOST);
}
} // namespace

class subtract_impl : public subtract, public stream_block
{
public:
    subtract_impl(bool track, int64_t status_interval, double samp_rate)
        : gr::block("subtract",
                    io_signature::make(2, 2, sizeof(gr_complex)),
                    io_signature::make(1, 1, sizeof(gr_complex))),
          d_track(track),
          d_status_interval(status_interval),
          d_rate_hz(samp_rate)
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
        // shown the fault. So they explain it, and speed up the recovery.
        handle("async_msgs", [this](const pmt::pmt_t& message) {
            for (const std::string& fault : parse_tx_faults(message)) {
                d_stream.tx_faults++;
                d_stream.radio_reason = "the transmitter last reported " + fault;
                d_refreshes.expect_change();
            }
        });
        reset();
    }

    void set_freeze(bool freeze) override { d_frozen = freeze; }
    bool freeze() const override { return d_frozen; }
    void set_bypass(bool bypass) override { d_bypassed = bypass; }
    bool bypass() const override { return d_bypassed; }
    void recalibrate() override { d_recalibrate = true; }

    pmt::pmt_t status() const override
    {
        const std::lock_guard lock(d_status_mutex);
        return d_status;
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        const auto* tx = static_cast<const gr_complex*>(in[0]); // from BEFORE before
        const auto* rx = static_cast<const gr_complex*>(in[1]) + BEFORE;
        const int tx_count = available[0] - BEFORE, rx_count = available[1] - BEFORE;
        const bool tx_ended = is_last(0, available[0]),
                   rx_ended = is_last(1, available[1]);
        if (rx_count <= 0 && rx_ended) {
            publish_status();
            return WORK_DONE;
        }
        auto tags = tags_between(0, 0, std::max(tx_count, 0));
        tags.erase(std::remove_if(tags.begin(), tags.end(), std::not_fn(is_ours)),
                   tags.end());
        while (const pmt::pmt_t missed = d_inbox.take_missed(d_stream.position))
            install(missed, false);

        // Frames begin at 0 and at each of our tags, wherever the scheduler cuts.
        int done = 0;
        for (auto first = tags.begin(); done < rx_count && done + FRAME <= space;) {
            const auto next = std::find_if(
                first, tags.end(), [=](auto& t) { return int(t.offset) > done; });
            // The samples whose tx history is from before a break get a frame of their
            // own.
            const bool seam =
                std::any_of(first, next, [](auto& t) { return t.key == tag::LOST; });
            int count = seam ? kernel::MARGIN : d_estimator->frame();
            if (next != tags.end())
                count = std::min(count, int(next->offset) - done);
            if (rx_ended)
                count = std::min(count, rx_count - done);
            if (done + count > rx_count || (done + count + AFTER > tx_count && !tx_ended))
                break;
            if (!std::all_of(first, next, [this](auto& t) {
                    return t.key != tag::DUE || d_inbox.may_pass(pmt::to_long(t.value));
                }))
                break;
            std::for_each(first, next, [=](auto& t) { apply(t, seam); });
            process(padded(tx + done, available[0] - done, count),
                    rx + done,
                    static_cast<gr_complex*>(out[0]) + done,
                    count);
            done += count, first = next;
        }
        if (done == 0) {
            wait_for_input(100'000);
            return 0;
        }
        forward(tags_between(1, 0, done), 0);
        // If tx ends first, its last samples are history until they have slid out.
        d_tx_deficit += done - std::clamp(tx_count, 0, done);
        consume(0, std::clamp(tx_count, 0, done));
        consume(1, done);
        return done;
    }

private:
    void reset() override
    {
        d_estimator = std::make_unique<kernel::estimator>(1, 1, d_rate_hz);
        d_report.emplace(0, std::max<int64_t>(d_status_interval, FRAME), d_rate_hz);
        d_stream = {}, d_inbox = {}, d_refreshes = {};
        d_tx_deficit = 0;
        store_status();
    }

    void resume() override { d_inbox.resume(); }

    // Past its end, tx is zero.
    const gr_complex* padded(const gr_complex* tx, int available, int count)
    {
        const int span = BEFORE + count + AFTER;
        const int real = std::clamp<int64_t>(available - d_tx_deficit, 0, span);
        if (real == span)
            return tx;
        std::fill(std::copy_n(real ? tx + d_tx_deficit : tx, real, d_padded_tx.begin()),
                  d_padded_tx.end(),
                  0);
        return d_padded_tx.data();
    }

    void process(const gr_complex* tx, const gr_complex* rx, gr_complex* out, int count)
    {
        d_stream.frozen = d_frozen, d_stream.bypassed = d_bypassed;
        const auto mode = !d_track          ? kernel::mode::fixed
                          : d_stream.frozen ? kernel::mode::held
                                            : kernel::mode::adaptive;
        const kernel::frame_report frame =
            d_estimator->process(&tx, &rx, &out, count, mode)[0];
        if (d_stream.bypassed)
            std::copy_n(rx, count, out);
        d_stream.position += count;

        kernel::supervisor& receiver = d_estimator->receiver(0);
        if (d_recalibrate && d_recalibrate.exchange(false))
            request("refresh", { { "requested", pmt::PMT_T } });
        else if (d_refreshes.pass(count, receiver.take_change()))
            request("refresh");
        if (d_report->add(frame, count, d_stream, receiver.is_ready()) ||
            d_report->samples() >= d_status_interval)
            publish_status();
    }

    // calibration_capture cannot be more than a buffer ahead, so it has yet to reach
    // this.
    void request(const char* what, fields details = {})
    {
        const int64_t ahead = detail()->input(1)->max_possible_items_available() + 1;
        message_port_pub(
            TRIGGER,
            with_fields(with_fields(pmt::make_dict(), details),
                        { { what, pmt::from_long(d_stream.position + ahead) } }));
    }

    void apply(const tag_t& t, bool after_loss)
    {
        if (t.key == tag::DUE) {
            const pmt::pmt_t filter = d_inbox.take(pmt::to_long(t.value));
            if (filter)
                return install(filter, true);
            if (d_stream.late_filters++ == 0 && d_inbox.is_abandoned())
                d_logger->warn(
                    "no filter came; is icl_predictor connected to the filter port?");
        } else if (t.key == tag::LOST) {
            d_estimator->skip(pmt::to_long(t.value));
        } else if (t.key == tag::AMBIGUOUS) {
            d_stream.delay_ambiguous = pmt::to_bool(t.value);
        } else if (pmt::is_symbol(t.value)) {
            d_stream.searching = true;
            d_stream.search_reason = pmt::symbol_to_string(t.value);
        } else {
            // With no loss, the old delay was still right: the channel has slid.
            if (!after_loss && !d_stream.searching && !pmt::is_null(d_stream.delay))
                d_estimator->shift(std::clamp<double>(double(pmt::to_long(t.value)) -
                                                          pmt::to_long(d_stream.delay),
                                                      -kernel::TAPS,
                                                      kernel::TAPS));
            d_stream.searching = false, d_stream.delay = t.value;
        }
    }

    void receive_filter(const pmt::pmt_t& message)
    {
        if (!has_field(message, "id"))
            return install(message, true);
        d_inbox.receive(pmt::to_long(field(message, "id")),
                        to_integer(field(message, "due")),
                        message);
    }

    // A filter that is not `punctual` may be stale, so it must prove itself.
    void install(const pmt::pmt_t& message, bool punctual)
    try {
        if (has_field(message, "reason")) {
            d_stream.filter_reason = pmt::symbol_to_string(field(message, "reason"));
            return;
        }
        kernel::supervisor& receiver = d_estimator->receiver(0);
        if (d_frozen && receiver.filter())
            return;
        const kernel::filter_design design{
            pmt::c32vector_elements(field(message, "mixes")),
            pmt::c32vector_elements(field(message, "taps")),
            gr_complex(pmt::to_complex(field(message, "dc"))),
            gr_complex(pmt::to_complex(field(message, "image"))),
            pmt::to_double(field(message, "tx_power")),
            pmt::to_double(field(message, "pruning_error")),
        };
        const bool automatic = pmt::to_bool(field(message, "automatic"));
        const double residual = pmt::to_double(field(message, "predicted_residual"));
        receiver.offer(std::make_unique<kernel::calibrated_filter>(design),
                       !d_track || (punctual && !automatic));
        d_estimator->set_linear(has_field(message, "linear") &&
                                pmt::to_bool(field(message, "linear")));
        if (d_track && automatic && pmt::to_bool(field(message, "settled")))
            request("relax", { { "id", field(message, "id") } });
        d_stream.predicted_residual_db =
            pmt::from_double(10 * std::log10(std::max(residual, 1e-30)));
    } catch (const std::exception& error) {
        d_stream.filter_reason = std::string("a filter was refused: ") + error.what();
        d_logger->warn("{}", d_stream.filter_reason);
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

    void store_status()
    {
        const pmt::pmt_t message = d_report->message(d_stream, *d_estimator);
        const std::lock_guard lock(d_status_mutex);
        d_status = message;
    }

    void publish_status()
    {
        store_status();
        message_port_pub(STATUS, status());
    }

    const bool d_track;
    const int64_t d_status_interval;
    const double d_rate_hz;
    std::atomic<bool> d_frozen = false, d_bypassed = false, d_recalibrate = false;

    std::unique_ptr<kernel::estimator> d_estimator;
    filter_inbox d_inbox;
    kernel::refresh_limiter d_refreshes;
    std::array<gr_complex, kernel::BINS> d_padded_tx;
    int64_t d_tx_deficit = 0;

    stream_status d_stream;
    std::optional<status_report> d_report;
    mutable std::mutex d_status_mutex;
    pmt::pmt_t d_status;
};

subtract::sptr subtract::make(bool track, int64_t status_interval, double samp_rate)
{
    return gnuradio::make_block_sptr<subtract_impl>(track, status_interval, samp_rate);
}

} // namespace gr::fdsic
