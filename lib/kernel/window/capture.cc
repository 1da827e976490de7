#include "kernel/window/capture.h"

namespace gr::fdsic::kernel {

namespace {
// The stride and α̂ are those of the loudest transmitter.
fields describe(window& w, int64_t id)
{
    std::vector<sample> before, rows, after;
    for (const std::vector<sample>& row : w.tx) {
        const auto first = row.begin() + WINDOW_BEFORE - MARGIN;
        const auto last = row.end() - WINDOW_AFTER + MARGIN;
        before.insert(before.end(), row.begin(), first);
        rows.insert(rows.end(), first, last);
        after.insert(after.end(), last, row.end());
    }
    const auto loudest = std::max_element(w.tx_powers.begin(), w.tx_powers.end());
    fields message{ { "id", id },
                    { "automatic", w.automatic },
                    { "start", w.plan.start },
                    { "due", w.plan.due },
                    { "alpha", std::complex<double>(1) },
                    { "tx_power", *loudest },
                    { "tx_powers", w.tx_powers },
                    { "loudest", loudest - w.tx_powers.begin() } };
    message["tx"] = std::move(rows), message["rx"] = std::move(w.rx);
    message["tx_before"] = std::move(before), message["tx_after"] = std::move(after);
    return message;
}
} // namespace

capture::capture(const settings& given)
    : d_settings(checked(given)),
      d_ids{ given.rx_channels },
      d_receivers(given.rx_channels)
{
    reset();
}

void capture::reset()
{
    const settings& s = d_settings;
    int64_t automatic_from = s.intervals.empty() ? 0 : NEVER;
    for (const auto& [start, length] : s.intervals)
        automatic_from = std::min(automatic_from, start + length);
    for (auto& [cutter, last_request] : d_receivers) {
        cutter.emplace(refresh_schedule(s),
                       s.period > 0 || s.warm_up ? automatic_from : NEVER,
                       cutter ? cutter->next_id() : 0,
                       s.tx_channels);
        for (const auto& [start, length] : s.intervals)
            cutter->request(start, length);
        last_request = {};
    }
}

void capture::mark_break()
{
    for (receiver& r : d_receivers)
        r.cutter->mark_break();
}

void capture::trigger(const fields& message)
{
    for (int j = 0; j < int(d_receivers.size()); j++)
        if (field_or<int64_t>(message, "receiver", j) == j)
            trigger(d_receivers[j], message);
}

void capture::trigger(receiver& r, const fields& message)
{
    if (message.count("relax"))
        return r.cutter->relax(field<int64_t>(message, "relax"),
                               d_ids.count(field<int64_t>(message, "id")));
    if (message.count("refresh")) {
        const bool refreshed = r.cutter->refresh(field<int64_t>(message, "refresh"));
        if (refreshed || !message.count("requested"))
            return;
    }
    request(r,
            field_or<int64_t>(message, "start", 0),
            field_or(message, "length", d_settings.length));
}

// One that lies mostly within the last adds little, and a flood of them would hold each
// sample many times over.
void capture::request(receiver& r, int64_t start, int64_t length)
{
    checked_length(length);
    start = std::max(start, r.cutter->position());
    const auto [last_start, last_length] = r.last_request;
    if (start >= last_start && 2 * (last_start + last_length - start) > length)
        return;
    r.last_request = { start, length };
    r.cutter->request(start, length);
}

void capture::start_tagged_window(receiver& r, const value& length)
try {
    request(r, 0, length.as<int64_t>() ? *length.as<int64_t>() : d_settings.length);
} catch (const std::invalid_argument& error) {
    warnings.push_back(std::string("ignored a tag: ") + error.what());
}

channel_pointers capture::transmitters(const input_ports& in, int64_t skipped) const
{
    channel_pointers tx{};
    for (int a = 0; a < d_settings.tx_channels; a++)
        tx[a] = in[a].samples + skipped;
    return tx;
}

void capture::cut(int j, const input_ports& in, int64_t count)
{
    const int inputs = d_settings.tx_channels;
    std::multimap<int64_t, const stream_tag*> marks;
    for (int a = 0; a <= inputs; a++)
        for (const stream_tag& t : in[a < inputs ? a : a + j].tags)
            if (t.index < count &&
                (t.key == tag::LOST || (t.key == d_settings.tag && !t.key.empty())))
                marks.emplace(t.index, &t);

    receiver& r = d_receivers[j];
    const sample* rx = in[inputs + j].samples;
    int64_t done = 0;
    for (const auto& [index, t] : marks) {
        r.cutter->push(transmitters(in, done), rx + done, index - done);
        done = index;
        if (t->key == d_settings.tag)
            start_tagged_window(r, t->value);
        else
            r.cutter->mark_break();
    }
    r.cutter->push(transmitters(in, done), rx + done, count - done);
}

stream_tags capture::push(const input_ports& in, int64_t count)
{
    stream_tags tags;
    for (size_t j = 0; j < d_receivers.size(); j++) {
        window_cutter& cutter = *d_receivers[j].cutter;
        const int64_t first = cutter.position();
        cut(j, in, count);
        auto& due = cutter.due;
        for (; !due.empty() && due.begin()->first < first + count;
             due.erase(due.begin())) {
            const auto [id, automatic] = due.begin()->second;
            tags.push_back(
                { due.begin()->first - first, tag::DUE, d_ids.of(j, id), automatic });
        }
    }
    return tags;
}

void capture::finish(const input_ports& in, int64_t count)
{
    for (receiver& r : d_receivers)
        r.cutter->finish(transmitters(in, 0), count);
}

bool capture::has_windows() const
{
    return std::any_of(d_receivers.begin(), d_receivers.end(), [](const receiver& r) {
        return !r.cutter->complete.empty();
    });
}

std::vector<fields> capture::take_windows(int j)
{
    std::vector<fields> messages;
    for (window& w : std::exchange(d_receivers[j].cutter->complete, {}))
        messages.push_back(describe(w, d_ids.of(j, w.id)));
    return messages;
}

} // namespace gr::fdsic::kernel
