#include "kernel/subtract/subtractor.h"

#include "kernel/subtract/filter_message.h"

namespace gr::fdsic::kernel {

namespace {
// A tracker that starts frozen first learns for as long as a calibration lasts.
constexpr int64_t FIRST_LESSON = 1 << 16;

std::vector<tx_tag> our_tags(const input_ports& in, int tx_channels)
{
    std::vector<tx_tag> tags;
    for (int a = 0; a < tx_channels; a++)
        for (const stream_tag& t : in[a].tags)
            if (is_ours(t))
                tags.push_back({ t, a });
    std::stable_sort(
        tags.begin(), tags.end(), [](auto& a, auto& b) { return a.index < b.index; });
    return tags;
}
} // namespace

subtractor::subtractor(const settings& given)
    : d_settings(checked(given)), d_ids{ given.rx_channels }
{
    reset();
}

void subtractor::reset()
{
    const std::lock_guard lock(d_estimator_mutex);
    d_estimator = std::make_unique<estimator>(d_settings);
    if (d_settings.tx_channels * d_settings.rx_channels == 1 && usable_cores() > 1)
        d_ahead = std::make_unique<look_ahead>();
    d_tx.assign(d_settings.tx_channels, {});
    d_stream = {}, inbox = {};
    d_stamped = false;
    d_stream.tx.resize(d_settings.tx_channels);
    d_skipped = d_taught = d_channels_sent = 0;
    d_reports.clear();
    const int64_t patience = std::max<int64_t>(d_settings.status_interval, FRAME);
    for (int j = 0; j < d_settings.rx_channels; j++)
        d_reports.emplace_back(j, patience, d_settings.samp_rate);
    report_all();
    statuses.clear();
}

int subtractor::run(const input_ports& in, sample* const* out, int space)
{
    const int inputs = d_settings.tx_channels;
    for (int a = 0; a < inputs; a++)
        d_tx[a].open(in[a]);
    const auto access = d_ahead ? d_ahead->open(in[0], d_stream.position) : nullptr;
    const auto [rx_count, rx_ended] = in_step(in, inputs);
    const std::vector<tx_tag> tags = our_tags(in, inputs);
    while (const auto missed = inbox.take_missed(d_stream.position))
        install(*missed, false);

    const stream_tags& rx_tags = in[inputs].tags;
    const auto stamp = std::find_if(
        rx_tags.begin(), rx_tags.end(), [](auto& t) { return t.key == tag::RX_TIME; });
    const int64_t first_stamp = stamp == rx_tags.end() ? rx_count : stamp->index;

    // Frames begin at 0 and at each of our tags, wherever the driver cuts.
    int done = 0;
    for (auto first = tags.begin(); done < rx_count && done + FRAME <= space;) {
        const auto next =
            std::find_if(first, tags.end(), [=](auto& t) { return t.index > done; });
        int count =
            next_frame_length(first, next, tags.end(), done, d_estimator->frame());
        if (rx_ended)
            count = std::min<int64_t>(count, rx_count - done);
        if (done + count > rx_count ||
            !std::all_of(d_tx.begin(), d_tx.end(), [=](auto& tx) {
                return tx.reaches(done + count);
            }))
            break;
        d_stamped |= first_stamp <= done;
        if (!std::all_of(first, next, [this](const tx_tag& t) {
                return t.key != tag::DUE || is_optional(t) ||
                       inbox.may_pass(*t.value.as<int64_t>());
            }))
            break;
        const std::lock_guard lock(d_estimator_mutex);
        for (auto t = first; t != next; ++t)
            apply(*t, std::any_of(first, next, [=](auto& other) {
                return other.key == tag::LOST && other.tx == t->tx;
            }));
        channel_pointers tx{};
        for (int a = 0; a < inputs; a++)
            tx[a] = d_tx[a].frame(
                done, count, jump_of(a, next, tags.end(), done + count + AFTER));
        process(tx, in, out, done, count);
        done += count, first = next;
    }
    d_stamped |= first_stamp < done;
    for (tx_input& tx : d_tx)
        tx.close(done);
    return done;
}

mode subtractor::current_mode() const
{
    return !d_settings.track ? mode::fixed
           : d_stream.frozen ? mode::held
                             : mode::adaptive;
}

void subtractor::process(const channel_pointers& tx,
                         const input_ports& in,
                         sample* const* outputs,
                         int first,
                         int count)
{
    const sample* rx[MAX_CHANNELS];
    sample* out[MAX_CHANNELS];
    for (int j = 0; j < d_settings.rx_channels; j++) {
        rx[j] = in[d_settings.tx_channels + j].samples + first;
        out[j] = outputs[j] + first;
    }
    d_stream.frozen = frozen && (!d_settings.track || d_taught >= FIRST_LESSON);
    d_stream.bypassed = bypassed;
    if (d_ahead)
        d_ahead->begin_frame(d_stream.position);
    const auto& frames =
        d_estimator->process(tx.data(), rx, out, count, current_mode(), d_ahead.get());
    d_stream.position += count;
    d_taught += frames[0].transmitting ? count : 0;

    while (d_settings.channel_rate_hz > 0) {
        const double index =
            d_channels_sent * d_settings.samp_rate / d_settings.channel_rate_hz;
        if (index >= d_stream.position)
            break;
        for (int j = 0; j < d_settings.rx_channels; j++)
            channels.push_back(channel_message(j, index));
        d_channels_sent++;
    }

    const bool requested = recalibrating && recalibrating.exchange(false);
    for (int j = 0; j < d_settings.rx_channels; j++) {
        if (d_stream.bypassed)
            std::copy_n(rx[j], count, out[j]);
        receiver& r = d_estimator->receiver(j);
        if (requested) {
            r.release();
            request(j, "refresh", { { "requested", true } });
        }
        if (d_reports[j].add(frames[j], count, d_stream, r.is_ready()) ||
            d_reports[j].samples() >= d_settings.status_interval)
            report(j);
    }
}

void subtractor::request(int j, const char* what, fields details)
{
    details["receiver"] = j, details[what] = d_stream.position + capture_lead;
    triggers.push_back(std::move(details));
}

// A radio is not kept waiting for an automatic filter, which the tracker can do without.
bool subtractor::is_optional(const tx_tag& due) const
{
    return due.automatic && d_settings.track && d_settings.live.value_or(d_stamped);
}

void subtractor::take_filter(int64_t id)
{
    if (const auto filter = inbox.take(id))
        return install(*filter, true);
    if (d_reports[d_ids.receiver(id)].late_filters++ == 0 && inbox.is_abandoned())
        warnings.push_back(
            "no filter came; is icl_predictor connected to the filter port?");
}

void subtractor::apply(const tx_tag& t, bool after_loss)
{
    tx_status& tx = d_stream.tx[t.tx];
    const int64_t* number = t.value.as<int64_t>();
    if (t.key == tag::DUE) {
        // A longer window could teach the tracker nothing that the stream has not.
        if (const int j = d_ids.receiver(*number);
            d_settings.track && t.automatic && d_estimator->receiver(j).state.is_known())
            request(j, "relax", { { "id", *number } });
        if (is_optional(t))
            inbox.forgo(*number);
        else
            take_filter(*number);
    } else if (t.key == tag::LOST) {
        // Each tx tells of the same loss, perhaps at another sample.
        tx.lost += std::min<int64_t>(*number, INT64_MAX - tx.lost);
        d_estimator->skip(std::max<int64_t>(tx.lost - d_skipped, 0));
        d_skipped = std::max(d_skipped, tx.lost);
    } else if (t.key == tag::JUMP) {
        d_estimator->rewrite(t.tx, t.around(), JUMP_PAST, JUMP_PAST + JUMP_NEXT);
    } else if (t.key == tag::AMBIGUOUS) {
        tx.ambiguous = *t.value.as<bool>();
    } else if (!number) {
        tx.searching = true;
        tx.search_reason = *t.value.as<std::string>();
    } else {
        // With no loss, the old delay was still right: the channel has slid.
        if (!after_loss && !tx.searching && tx.delay)
            d_estimator->shift(
                t.tx, std::clamp<double>(double(*number) - *tx.delay, -TAPS, TAPS));
        tx.searching = false, tx.delay = *number;
        // Several transmitters that send alike may share out one path in any way.
        for (int j = 0; j < d_settings.rx_channels && d_settings.tx_channels == 1; j++)
            d_estimator->receiver(j).relay.set_delay(*number);
    }
}

int subtractor::checked_receiver(int64_t j) const
{
    if (j < 0 || j >= d_settings.rx_channels)
        throw std::invalid_argument("there is no receiver " + std::to_string(j) +
                                    "; they are numbered from 0 to " +
                                    std::to_string(d_settings.rx_channels - 1));
    return j;
}

void subtractor::receive_filter(fields message)
{
    if (!message.count("id"))
        return install(message, true);
    const int64_t id = field<int64_t>(message, "id"),
                  due = field<int64_t>(message, "due");
    inbox.receive(id, due, std::move(message));
}

// A filter that is not `punctual` may be stale, so it is not trusted.
void subtractor::install(const fields& message, bool punctual)
{
    const int j = message.count("id")
                      ? d_ids.receiver(field<int64_t>(message, "id"))
                      : checked_receiver(field_or<int64_t>(message, "receiver", 0));
    try {
        install(j, message, punctual);
    } catch (const std::exception& error) {
        d_reports[j].filter_reason = std::string("a filter was refused: ") + error.what();
        d_reports[j].model_failed = true;
        warnings.push_back(d_reports[j].filter_reason);
    }
}

void subtractor::install(int j, const fields& message, bool punctual)
{
    if (message.count("reason")) {
        d_reports[j].filter_reason = field<std::string>(message, "reason");
        d_reports[j].model_failed = message.count("failed");
        return;
    }
    receiver& r = d_estimator->receiver(j);
    const filter_design design = read_design(message, d_settings.tx_channels);
    const bool automatic = field<bool>(message, "automatic");
    // A frozen tracker still takes the first filter that was asked for.
    if (frozen && r.is_ready() &&
        (!d_settings.track || automatic || r.decisions().is_trusted()))
        return;
    auto filter = std::make_unique<calibrated_filter>(design);
    // When it comes is a matter of chance, which must not show in a tracker's output.
    if (punctual || !automatic || !r.is_ready() || !d_settings.track)
        r.offer(std::move(filter), punctual && !automatic, current_mode());
    d_reports[j].model_failed = false;
    d_estimator->set_linear(field_or(message, "linear", false));
    d_reports[j].predicted_residual_db =
        10 * std::log10(std::max(design.predicted_residual, 1e-30));
}

void subtractor::note_tx_fault(const std::string& fault)
{
    d_stream.tx_faults++;
    d_stream.radio_reason = "the transmitter last reported " + fault;
}

fields subtractor::status(int j) const
{
    const std::lock_guard lock(d_status_mutex);
    return d_status[checked_receiver(j)];
}

fields subtractor::channel(int j) const
{
    const std::lock_guard lock(d_estimator_mutex);
    return channel_message(checked_receiver(j),
                           std::max<int64_t>(d_stream.position - 1, 0));
}

fields subtractor::channel_message(int j, int64_t index) const
{
    std::vector<sample> taps(d_settings.tx_channels * TAPS);
    d_estimator->receiver(j).taps(
        d_estimator->tx(), index - d_stream.position, taps.data());
    values delays;
    for (const tx_status& tx : d_stream.tx)
        delays.push_back(nullable(tx.delay));
    return { { "sample", index },
             { "receiver", j },
             { "delays", delays },
             { "taps", std::move(taps) } };
}

void subtractor::report(int j)
{
    statuses.push_back(d_reports[j].message(d_stream, *d_estimator));
    const std::lock_guard lock(d_status_mutex);
    d_status[j] = statuses.back();
}

void subtractor::report_all()
{
    for (int j = 0; j < d_settings.rx_channels; j++)
        report(j);
}

} // namespace gr::fdsic::kernel
