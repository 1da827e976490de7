#include "status_report.h"
#include "stream_block.h"
#include <atomic>
#include <chrono>
#include <gnuradio/fdsic/subtract.h>
#include <gnuradio/io_signature.h>
#include <mutex>
#include <optional>
#include <set>

namespace gr::fdsic {

namespace {
using kernel::MARGIN, kernel::SPAN, kernel::TILE;
using clock = std::chrono::steady_clock;

const pmt::pmt_t STATUS = pmt::mp("status"), TRIGGER = pmt::mp("trigger");

// No model takes this long; the predictor must be missing from the flowgraph.
constexpr std::chrono::seconds LONGEST_WAIT(120);
} // namespace

class subtract_impl : public subtract, public stream_block
{
public:
    subtract_impl(bool track, int64_t status_interval)
        : gr::block("subtract",
                    io_signature::make(2, 2, sizeof(gr_complex)),
                    io_signature::make(1, 1, sizeof(gr_complex))),
          d_track(track),
          d_status_interval(status_interval)
    {
        if (status_interval < 1)
            throw std::invalid_argument("the status interval must be at least 1 sample");
        set_history(MARGIN + 1);
        set_output_multiple(TILE);
        set_tag_propagation_policy(TPP_DONT);
        message_port_register_out(STATUS);
        message_port_register_out(TRIGGER);
        handle("filter", [this](const pmt::pmt_t& message) { receive_filter(message); });
        handle("control", [this](const pmt::pmt_t& message) { control(message); });
        handle("async_msgs", [this](const pmt::pmt_t& message) { radio_event(message); });
        reset();
    }

    void set_freeze(bool freeze) override { d_frozen = freeze; }
    void set_bypass(bool bypass) override { d_bypassed = bypass; }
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
        const auto* tx = static_cast<const gr_complex*>(in[0]); // from MARGIN before
        const auto* rx = static_cast<const gr_complex*>(in[1]) + MARGIN;
        const int tx_count = available[0] - MARGIN, rx_count = available[1] - MARGIN;
        const bool tx_ended = is_last(0, available[0]),
                   rx_ended = is_last(1, available[1]);
        if (rx_count <= 0 && rx_ended) {
            publish_status();
            return WORK_DONE;
        }
        const auto tags = tags_between(0, 0, std::max(tx_count, 0));
        auto next_tag = tags.begin();
        const auto index_of = [](auto t) { return int(t->offset); };
        install_missed_filters();

        // Tiles begin at 0 and at each filter or loss, wherever the scheduler cuts.
        int done = 0;
        while (done < rx_count && done + TILE <= space) {
            const auto first_tag = next_tag;
            while (next_tag != tags.end() && index_of(next_tag) <= done)
                ++next_tag;
            // The samples whose tx history is from before a loss get a tile of their own.
            const bool seam = std::any_of(
                first_tag, next_tag, [](auto& t) { return t.key == tag::LOST; });
            int count = seam ? MARGIN : TILE;
            for (auto t = next_tag; t != tags.end() && index_of(t) < done + count; ++t)
                if (t->key == tag::DUE || t->key == tag::LOST)
                    count = index_of(t) - done;
            if (rx_ended)
                count = std::min(count, rx_count - done);
            if (done + count > rx_count ||
                (done + count + MARGIN > tx_count && !tx_ended))
                break;
            while (next_tag != tags.end() && index_of(next_tag) < done + count)
                ++next_tag;
            if (!std::all_of(first_tag, next_tag, [&](auto& t) { return is_ready(t); }))
                break;
            std::for_each(first_tag, next_tag, [&](auto& t) { apply(t); });
            process_tile(tx + done,
                         std::max(available[0] - done, 0),
                         rx + done,
                         static_cast<gr_complex*>(out[0]) + done,
                         count);
            done += count;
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
        d_path = std::make_unique<kernel::two_path>();
        d_report = {};
        d_arrived.clear();
        d_overdue.clear();
        d_waiting_since.reset();
        d_position = d_tx_deficit = 0;
        d_resumed = false;
        d_state = d_report.state(false, false, false);
        store_status();
    }

    void resume() override
    {
        d_resumed = true;
        d_waiting_since.reset();
    }

    void process_tile(const gr_complex* tx,
                      int tx_available,
                      const gr_complex* rx,
                      gr_complex* out,
                      int count)
    {
        // A short tile must not see tx that, in another chunking, might not have come
        // yet.
        if (tx_available - d_tx_deficit < SPAN || count < TILE) {
            const int real =
                std::clamp<int64_t>(tx_available - d_tx_deficit, 0, count + 2 * MARGIN);
            std::fill(
                std::copy_n(real ? tx + d_tx_deficit : tx, real, d_padded_tx.begin()),
                d_padded_tx.end(),
                gr_complex{});
            tx = d_padded_tx.data();
        }
        const bool frozen = d_frozen, bypassed = d_bypassed;
        const auto mode = !d_track ? kernel::mode::fixed
                          : frozen ? kernel::mode::held
                                   : kernel::mode::adaptive;
        d_report.add(d_path->process(tx, rx, out, count, mode), count, bypassed);
        if (bypassed)
            std::copy_n(rx, count, out);
        d_position += count;

        if (d_recalibrate && d_recalibrate.exchange(false)) {
            request("refresh", { { "requested", pmt::PMT_T } });
        } else if (d_track && d_path->take_refresh_request()) {
            request("refresh");
        }
        const char* state = d_report.state(d_path->current(), frozen, bypassed);
        if (std::exchange(d_state, state) != std::string_view(state) ||
            d_report.samples() >= d_status_interval)
            publish_status();
    }

    // calibration_capture cannot be more than a buffer ahead, so it has yet to reach
    // this.
    void request(const char* what, fields details = {})
    {
        const int64_t ahead = detail()->input(1)->max_possible_items_available() + 1;
        message_port_pub(TRIGGER,
                         with_fields(with_fields(pmt::make_dict(), details),
                                     { { what, pmt::from_long(d_position + ahead) } }));
    }

    // False while the stream must wait for the filter that this tag announces.
    bool is_ready(const tag_t& t)
    {
        if (t.key != tag::DUE)
            return true;
        const long id = pmt::to_long(t.value);
        if (d_arrived.count(id) || d_overdue.count(id))
            return true;
        if (!d_waiting_since)
            d_waiting_since = clock::now();
        const bool abandoned =
            d_abandoned || clock::now() - *d_waiting_since > LONGEST_WAIT;
        if (abandoned && !std::exchange(d_abandoned, true))
            d_logger->warn(
                "no filter came; is icl_predictor connected to the filter port?");
        if (!abandoned && !std::exchange(d_hurry, false) && d_overdue.empty())
            return false;
        // Filters come in order, so while one is overdue the next cannot be on time.
        d_report.late_filters++;
        if (!abandoned)
            d_overdue.insert(id);
        return true;
    }

    void apply(const tag_t& t)
    {
        if (t.key == tag::DUE) {
            d_waiting_since.reset();
            d_hurry = false;
            if (const auto node = d_arrived.extract(pmt::to_long(t.value)))
                install(node.mapped().message);
        } else if (t.key == tag::LOST) {
            d_path->skip(pmt::to_long(t.value));
        } else if (t.key == tag::DELAY) {
            d_report.searching = pmt::is_symbol(t.value);
            if (d_report.searching)
                d_report.search_reason = pmt::symbol_to_string(t.value);
            else
                d_report.delay = t.value;
        }
    }

    // Those that were late, and those whose tags unlock() has cleared. Any other that no
    // tag claims is left over from before a restart.
    void install_missed_filters()
    {
        for (auto it = d_arrived.begin(); it != d_arrived.end();)
            if (it->second.late || (d_resumed && it->second.due < d_position))
                install(d_arrived.extract(it++).mapped().message);
            else
                ++it;
    }

    void receive_filter(const pmt::pmt_t& message)
    {
        d_abandoned = false;
        if (!has_field(message, "id"))
            return install(message);
        const long id = pmt::to_long(field(message, "id"));
        d_arrived[id] = { to_integer(field(message, "due")),
                          d_overdue.erase(id) > 0,
                          message };
    }

    void install(const pmt::pmt_t& message)
    try {
        if (has_field(message, "reason")) {
            d_report.filter_reason = pmt::symbol_to_string(field(message, "reason"));
            return;
        }
        if (d_frozen && d_path->current())
            return;
        const kernel::filter_design design{
            pmt::c32vector_elements(field(message, "mixes")),
            pmt::c32vector_elements(field(message, "taps")),
            pmt::c32vector_elements(field(message, "distortion")),
            gr_complex(pmt::to_complex(field(message, "dc"))),
            gr_complex(pmt::to_complex(field(message, "image"))),
            pmt::to_double(field(message, "tx_power")),
            pmt::to_double(field(message, "pruning_error")),
        };
        const bool on_trial = d_track && pmt::to_bool(field(message, "automatic"));
        const double residual = pmt::to_double(field(message, "predicted_residual"));
        if (!d_path->current())
            d_report.filter_installed();
        d_path->offer(std::make_unique<kernel::tracked_filter>(design, d_track),
                      !on_trial);
        if (on_trial && pmt::to_bool(field(message, "settled")))
            request("relax", { { "id", field(message, "id") } });
        d_report.predicted_residual_db =
            pmt::from_double(10 * std::log10(std::max(residual, 1e-30)));
    } catch (const std::exception& error) {
        d_report.filter_reason = std::string("a filter was refused: ") + error.what();
        d_logger->warn("{}", d_report.filter_reason);
    }

    void control(const pmt::pmt_t& message)
    {
        if (pmt::is_symbol(message))
            return command(pmt::symbol_to_string(message), true);
        // A dict, or the single pair that Companion's buttons send.
        const bool single = pmt::is_pair(message) && pmt::is_symbol(pmt::car(message));
        for (pmt::pmt_t rest = single ? pmt::list1(message) : message;
             !pmt::is_null(rest);
             rest = pmt::cdr(rest)) {
            const pmt::pmt_t value = pmt::cdar(rest);
            command(pmt::symbol_to_string(pmt::caar(rest)),
                    pmt::is_number(value) ? pmt::to_double(value) != 0
                                          : value != pmt::PMT_F);
        }
    }

    void command(const std::string& name, bool on)
    {
        if (name == "recalibrate")
            d_recalibrate = d_recalibrate || on;
        else if (name == "freeze" || name == "unfreeze")
            d_frozen = on == (name == "freeze");
        else if (name == "bypass" || name == "resume")
            d_bypassed = on == (name == "bypass");
        else if (name == "hurry")
            d_hurry = true;
        else
            throw std::invalid_argument("the commands are recalibrate, freeze, unfreeze, "
                                        "bypass and resume, not " +
                                        name);
    }

    // These trail the damaged samples by up to 100 ms, by when the residual has long
    // shown the fault and stopped adaptation. So they explain it, and speed up the
    // recovery.
    void radio_event(const pmt::pmt_t& message)
    {
        if (!has_field(pmt::cdr(message), "event_code"))
            return;
        for (pmt::pmt_t codes = field(pmt::cdr(message), "event_code");
             pmt::is_pair(codes);
             codes = pmt::cdr(codes)) {
            const std::string code = pmt::symbol_to_string(pmt::car(codes));
            if (code == "burst_ack")
                continue;
            d_report.tx_faults++;
            d_report.radio_reason = "the transmitter last reported " + code;
            d_path->expect_change();
        }
    }

    void store_status()
    {
        const pmt::pmt_t message = d_report.message(d_state, *d_path, d_position);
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
    std::atomic<bool> d_frozen = false, d_bypassed = false, d_recalibrate = false;

    std::unique_ptr<kernel::two_path> d_path;
    std::array<gr_complex, SPAN> d_padded_tx;
    int64_t d_position = 0, d_tx_deficit = 0;

    struct pending_filter {
        int64_t due;
        bool late;
        pmt::pmt_t message;
    };
    std::map<long, pending_filter> d_arrived; // by window id
    std::set<long> d_overdue;
    std::optional<clock::time_point> d_waiting_since;
    bool d_resumed = false, d_hurry = false, d_abandoned = false;

    status_report d_report;
    const char* d_state = "";
    mutable std::mutex d_status_mutex;
    pmt::pmt_t d_status;
};

subtract::sptr subtract::make(bool track, int64_t status_interval)
{
    return gnuradio::make_block_sptr<subtract_impl>(track, status_interval);
}

} // namespace gr::fdsic
