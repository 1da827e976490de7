#include "kernel/canceller.h"

#include "kernel/window/stages.h"

namespace gr::fdsic::kernel {

namespace {
// Of each aligned stream. It stays in the cache, and the capture stays within its lead.
constexpr int HELD = 1 << 15;
static_assert(HELD < BUFFER_SAMPLES);
} // namespace

canceller::canceller(const settings& given)
    : subtracting(given),
      d_settings(given),
      d_aligner(given),
      d_capture(given),
      d_buffers(given.tx_channels + given.rx_channels, spectrum(BEFORE + HELD + MARGIN))
{
    for (const spectrum& buffer : d_buffers)
        d_aligned.push_back({ &buffer[BEFORE] });
}

int canceller::run(input_ports in, int64_t rx_end, sample* const* out, int space)
{
    d_aligner.view(std::move(in));
    if (d_settings.live == true)
        keep_rx_flowing(rx_end);
    int done = 0;
    for (bool moved = true; moved && !d_finished;) {
        const int aligned = d_aligned[0].is_last ? 0 : align();
        if (d_capture.has_windows()) // the model can work on them beside the subtractor
            break;
        const int subtracted = subtract(out, done, space);
        done += subtracted, moved = aligned + subtracted > 0;
    }
    return done;
}

// No delay within range could bring tx that is this far behind rx, so it has paused.
void canceller::keep_rx_flowing(int64_t rx_end)
{
    for (lane& l : d_aligner.lanes) {
        patience& limits = l.streams.limits;
        limits.live = true;
        limits.idle_before = limits.stalled_before = rx_end - d_settings.max_delay;
    }
}

int canceller::align()
{
    const int held = d_aligned.back().count;
    std::vector<sample*> ends;
    for (spectrum& buffer : d_buffers)
        ends.push_back(&buffer[BEFORE + held]);
    const int64_t first = d_aligner.position();
    const int count = d_aligner.run(ends.data(), HELD - held);

    input_ports fresh;
    for (size_t port = 0; port < ends.size(); port++)
        fresh.push_back({ ends[port], count, false, d_aligner.take_tags(port, first) });
    for (stream_tag& due : d_capture.push(fresh, count))
        fresh[0].tags.push_back(std::move(due));
    for (size_t port = 0; port < ends.size(); port++) {
        for (stream_tag& t : fresh[port].tags)
            d_aligned[port].tags.emplace_back(std::move(t)).index += held;
        d_aligned[port].count += count;
    }

    if (count == 0 && d_aligner.waiting_for() == aligner::need::nothing) {
        for (int a = 0; a < d_settings.tx_channels; a++)
            d_aligner.lanes[a].read_tail(ends[a]), d_aligned[a].count += MARGIN;
        d_capture.finish(fresh, MARGIN);
        for (input_port& port : d_aligned)
            port.is_last = true;
    }
    return count;
}

int canceller::subtract(sample* const* outputs, int done, int space)
{
    sample* out[MAX_CHANNELS];
    for (int j = 0; j < d_settings.rx_channels; j++)
        out[j] = outputs[j] + done;
    const int count = subtracting.run(d_aligned, out, space - done);
    for (size_t port = 0; port < d_aligned.size() && count > 0; port++) {
        auto& [samples, held, is_last, tags] = d_aligned[port];
        std::copy(samples + count - BEFORE, samples + held, d_buffers[port].data());
        held -= count;
        for (stream_tag& t : tags)
            t.index -= count;
        tags.erase(
            std::remove_if(tags.begin(), tags.end(), [](auto& t) { return t.index < 0; }),
            tags.end());
    }
    if (d_aligned.back().is_last && d_aligned.back().count == 0)
        subtracting.report_all(), d_finished = true;
    for (const fields& trigger : std::exchange(subtracting.triggers, {}))
        d_capture.trigger(trigger);
    // The status says all that these do.
    subtracting.statuses.clear(), subtracting.warnings.clear();
    return count;
}

std::vector<fields> canceller::take_windows(int receiver)
{
    std::vector<fields> windows = d_capture.take_windows(receiver);
    for (fields& window : windows) {
        window.merge(pick_examples(window, d_settings.bandwidth));
        for (auto& [name, changed] : remove_alpha(window))
            window[name] = std::move(changed);
    }
    return windows;
}

} // namespace gr::fdsic::kernel
