// Tagged streams, as the stages take them from a driver: a block or kernel::canceller.
#pragma once

#include "kernel/message.h"
#include <any>

namespace gr::fdsic::kernel {

// Smaller buffers between the blocks cost wake-ups; larger ones delay a recalibration.
constexpr int BUFFER_SAMPLES = 1 << 17;

namespace tag {
inline const std::string DELAY = "fdsic_delay";         // the delay, or why there is none
inline const std::string AMBIGUOUS = "fdsic_ambiguous"; // whether the delay is
inline const std::string LOST = "fdsic_lost";           // rx samples missing before this
inline const std::string JUMP = "fdsic_jump";           // tx around a jump, as below
inline const std::string DUE = "fdsic_filter_due";      // the window's id
inline const std::string RX_TIME = "rx_time", RX_RATE = "rx_rate";
} // namespace tag

// Where tx jumps, echoes on each side carry samples that the stream lacks. So the tag has
// tx as it is now aligned, from JUMP_PAST before the jump to JUMP_NEXT after, and then
// the JUMP_NEXT samples that would have come without it.
constexpr int JUMP_PAST = 512, JUMP_NEXT = 16, JUMP_SAMPLES = JUMP_PAST + 2 * JUMP_NEXT;

struct stream_tag {
    int64_t index;
    std::string key;
    kernel::value value;
    bool automatic = false; // of the window that is due
    std::any original{};    // the driver's own form of it, to be passed on
};
using stream_tags = std::vector<stream_tag>;

// What has arrived of one stream. The tags are in order, and count from `samples`.
struct input_port {
    const sample* samples = nullptr;
    int64_t count = 0;
    bool is_last = false;
    stream_tags tags{};
};
using input_ports = std::vector<input_port>; // every tx, then every rx

// The ports from `first` on go in step, and end with the shortest. Returns how many
// samples they all have, and whether those are the last.
inline std::pair<int64_t, bool> in_step(const input_ports& ports, size_t first)
{
    int64_t count = INT64_MAX;
    bool is_last = false;
    for (size_t port = first; port < ports.size(); port++)
        count = std::min(count, ports[port].count);
    for (size_t port = first; port < ports.size(); port++)
        is_last |= ports[port].is_last && ports[port].count == count;
    return { count, is_last };
}

} // namespace gr::fdsic::kernel
