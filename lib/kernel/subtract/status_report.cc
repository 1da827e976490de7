#include "kernel/subtract/status_report.h"

#include "kernel/track/echo_profile.h"

namespace gr::fdsic::kernel {

namespace {
// In the order of status_report::state.
const char* const NAMES[] = { "searching", "calibrating", "cancelling", "frozen",
                              "bypassed",  "passing",     "idle",       "mismatched" };
constexpr double SMOOTHING = 8192; // samples, so that the state does not flicker

template <typename Item, typename Function>
values list_of(const std::vector<Item>& items, Function value_of)
{
    values list;
    for (const Item& item : items)
        list.emplace_back(value_of(item));
    return list;
}
} // namespace

std::string stream_status::search_reason() const
{
    std::string text;
    for (size_t a = 0; a < tx.size(); a++)
        if (tx[a].searching)
            text += (text.empty() ? "" : "; ") +
                    (tx.size() > 1 ? "for tx " + std::to_string(a) + ", " : "") +
                    tx[a].search_reason;
    return text;
}

bool status_report::add(const frame_report& frame,
                        int count,
                        const stream_status& stream,
                        bool ready)
{
    d_rx += frame.rx;
    d_out += stream.bypassed ? frame.rx : frame.out;
    d_samples += count;
    d_silent_samples = frame.transmitting ? 0 : d_silent_samples + count;
    d_predicted += frame.predicted, d_envelope.pool(frame.envelope);
    if (frame.transmitting && ready) {
        const double fresh = 1 - std::exp(-count / SMOOTHING), kept = 1 - fresh;
        d_passed_share = kept * d_passed_share + fresh * frame.passed / count;
        d_passing = d_passed_share > (d_passing ? 0.25 : 0.5);
        // Page's test, between a prediction that removes its own power and one that
        // removes none. However loud a remote signal is, it only slows the test.
        const double nats = frame.predicted > 0
                                ? (frame.predicted / 2 - (frame.rx - frame.out)) / 2 /
                                      (frame.out + 1e-300) * count * frame.bandwidth
                                : CERTAIN;
        const double most = CERTAIN * count / SMOOTHING * 2;
        d_doubt = std::clamp(d_doubt + std::clamp(nats, -most, most), 0.0, CERTAIN);
        d_mismatched = d_doubt == CERTAIN || (d_mismatched && d_doubt > 0);
        d_has_transmitted = true;
    }
    const state before = std::exchange(d_state, judge(stream, ready));
    return before != d_state;
}

status_report::state status_report::judge(const stream_status& stream, bool ready) const
{
    if (stream.bypassed)
        return state::bypassed;
    if (stream.searching() && !(ready && !d_mismatched && !d_passing))
        return state::searching;
    if (!ready)
        return state::calibrating;
    if (d_silent_samples > d_patience || !d_has_transmitted)
        return stream.searching() ? state::searching : state::idle;
    if (d_passing)
        return state::passing;
    if (d_mismatched)
        return d_passed_share > 0.1 ? state::passing : state::mismatched;
    return stream.frozen ? state::frozen : state::cancelling;
}

std::string status_report::reason(const stream_status& stream) const
{
    if (stream.position == 0)
        return "no rx samples have arrived";
    const std::string radio =
        stream.radio_reason.empty() ? "" : "; " + stream.radio_reason;
    switch (d_state) {
    case state::searching:
        return stream.search_reason();
    case state::calibrating:
        if (!filter_reason.empty())
            return filter_reason;
        return late_filters > 0
                   ? "the model has not answered yet; the machine may be too busy"
                   : "nothing has been learnt yet: the input is too short, tx is silent, "
                     "or rx does not follow it";
    case state::passing:
        return "subtraction would make the signal louder" + radio;
    case state::idle:
        return "tx is silent, so there is nothing to cancel";
    case state::mismatched:
        return "little or none of the predicted interference is in rx" + radio;
    default:
        return "";
    }
}

std::string status_report::note(kernel::estimator& estimator) const
{
    std::string text;
    const auto add = [&](const char* sentence) {
        text += (text.empty() ? "" : "; ") + std::string(sentence);
    };
    const auto& tx = estimator.tx();
    if (estimator.receiver(d_receiver).decisions().holds_for_a_loop())
        add("tx is a tone or a loop, and what repeats with it in rx is taken for a "
            "remote station; recalibrate if the radio has changed instead");
    else if (std::any_of(
                 tx.begin(), tx.end(), [](auto& t) { return t.repeats().nothing_new(); }))
        add("tx is a sweep, a tone or a loop, so a remote station that sent the same "
            "would be cancelled too");
    else if (std::any_of(
                 tx.begin(), tx.end(), [](auto& t) { return t.repeats().has_carrier(); }))
        add("tx has a carrier, so a remote station's carrier on the same frequency would "
            "be cancelled too");
    if (estimator.receiver(d_receiver).relay.spares())
        add("rx holds a copy of tx before tx is sent, which is taken for the signal that "
            "tx "
            "relays, and left in; if it is interference, delay rx by 100 samples");
    if (estimator.receiver(d_receiver).leaves_a_carrier())
        add("DC varies as the carrier of a keyed signal at the centre frequency would, "
            "so that part of it is left in");
    return text;
}

fields status_report::message(const stream_status& stream, kernel::estimator& estimator)
{
    const kernel::receiver& receiver = estimator.receiver(d_receiver);
    const calibrated_filter* fixed = receiver.fixed_filter();
    if (d_samples > 0) {
        d_cancellation_db = d_rx > 0 && d_out > 0 ? 10 * std::log10(d_rx / d_out) : 0;
        d_residual_db = 10 * std::log10(std::max(d_out / d_samples, 1e-30));
        const double share =
            estimator.error(d_receiver) * d_predicted / d_out + d_envelope.share();
        d_leftover_db = d_state == state::cancelling && !fixed && share > 0
                            ? std::optional(10 * std::log10(std::min(share, 1.0)))
                            : std::nullopt;
    }
    d_rx = d_out = d_predicted = d_samples = 0, d_envelope = {};

    const long taps = fixed ? fixed->taps() : receiver.state.still.count();
    const auto echoes = list_echoes(receiver.state);
    return { { "state", NAMES[int(d_state)] },
             { "reason", reason(stream) },
             { "note", note(estimator) },
             { "model_fault", model_failed ? filter_reason : "" },
             { "sample", stream.position },
             { "receiver", d_receiver },
             { "delay", nullable(stream.tx[0].delay) },
             { "delays", list_of(stream.tx, [](auto& t) { return nullable(t.delay); }) },
             { "delay_ambiguous",
               std::any_of(stream.tx.begin(),
                           stream.tx.end(),
                           [](auto& t) { return t.ambiguous; }) },
             { "cancellation_db", d_cancellation_db },
             { "residual_db", d_residual_db },
             { "leftover_db", nullable(d_leftover_db) },
             { "predicted_residual_db", nullable(predicted_residual_db) },
             { "filters", receiver.installed() },
             { "late_filters", late_filters },
             { "tx_faults", stream.tx_faults },
             { "prediction",
               fixed                 ? "filter"
               : receiver.is_ready() ? "tracker"
                                     : "none" },
             { "taps", taps },
             { "echo_lags", list_of(echoes, [](auto& e) { return int64_t(e.lag); }) },
             { "echo_db", list_of(echoes, [](auto& e) { return double(e.level_db); }) },
             { "echo_doppler_hz",
               list_of(echoes, [&](auto& e) { return e.doppler * d_rate_hz; }) },
             { "phase_noise_deg",
               stream.frozen ? 0.0 : receiver.smoother().rms_radians() * 180 / M_PI } };
}

} // namespace gr::fdsic::kernel
