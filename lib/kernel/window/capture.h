// Cuts every receiver's calibration windows from the aligned streams.
#pragma once

#include "kernel/ports.h"
#include "kernel/settings.h"
#include "kernel/window/window_cutter.h"

namespace gr::fdsic::kernel {

class capture
{
public:
    explicit capture(const settings& given);

    // The streams begin again. Window ids do not.
    void reset();
    // The streams are discontinuous here.
    void mark_break();
    // Throws std::invalid_argument for a bad message.
    void trigger(const fields& message);

    // Reads `count` samples of each port. Returns the tags that say where among them a
    // filter is due.
    stream_tags push(const input_ports& in, int64_t count);
    // rx has ended, and `count` more samples of each tx, up to MARGIN, follow it.
    void finish(const input_ports& in, int64_t count);
    bool has_windows() const;
    std::vector<fields> take_windows(int receiver);

    std::vector<std::string> warnings; // for the driver to take

private:
    struct receiver {
        std::optional<window_cutter> cutter;
        std::pair<int64_t, int64_t> last_request; // by a tag or a trigger
    };

    void trigger(receiver& r, const fields& message);
    static void request(receiver& r, int64_t start, int64_t length);
    void start_tagged_window(receiver& r, const value& length);
    void cut(int receiver, const input_ports& in, int64_t count);
    channel_pointers transmitters(const input_ports& in, int64_t skipped) const;

    const settings d_settings;
    const window_ids d_ids;
    std::vector<receiver> d_receivers;
};

} // namespace gr::fdsic::kernel
