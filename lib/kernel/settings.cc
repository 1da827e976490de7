#include "kernel/settings.h"

#include "kernel/frame.h"
#include "kernel/window/window_cutter.h"
#include <stdexcept>

namespace gr::fdsic::kernel {

namespace {
constexpr int LARGEST_MAX_DELAY = 1 << 21;

void require(bool condition, const std::string& rule)
{
    if (!condition)
        throw std::invalid_argument(rule);
}
} // namespace

int64_t checked_length(int64_t length)
{
    require(length >= 1 && length <= MAX_WINDOW,
            "a calibration is 1 to 4194304 samples long, not " + std::to_string(length));
    return length;
}

const settings& checked(const settings& s)
{
    for (const int channels : { s.tx_channels, s.rx_channels })
        require(channels >= 1 && channels <= MAX_CHANNELS,
                "there are 1 to 8 channels of tx and of rx, not " +
                    std::to_string(channels));
    require(s.samp_rate > 0 && s.samp_rate <= 1e12,
            "the sample rate must be above 0 and at most 1e12");
    require(s.delays.size() == 1 || int(s.delays.size()) == s.tx_channels,
            "give one delay, or one for each of the " + std::to_string(s.tx_channels) +
                " tx channels, not " + std::to_string(s.delays.size()));
    for (const auto& delay : s.delays)
        require(std::abs(double(delay.value_or(0))) <= 1e15,
                "the delay must be within 1e15 samples");
    require(s.max_delay >= 1 && s.max_delay <= LARGEST_MAX_DELAY,
            "max_delay must be from 1 to 2097152 samples");

    checked_length(s.length);
    const int64_t automatic =
        checked_length(s.automatic_length ? s.automatic_length : s.length);
    require(s.period == 0 || s.period >= automatic,
            "the period must be 0, or at least the length");
    for (const auto& [start, length] : s.intervals) {
        checked_length(length);
        require(start >= 0, "a calibration cannot start before sample 0");
    }
    require(
        s.bandwidth >= 0 && s.bandwidth <= 1,
        "bandwidth is a share of the sample rate, from 0 to 1; 0 measures it from tx");
    for (const int a : s.keep_tx)
        require(a >= 0 && a < s.tx_channels,
                "keep_tx names tx channel " + std::to_string(a) +
                    ", but they are numbered from 0 to " +
                    std::to_string(s.tx_channels - 1));
    require(
        std::abs(s.rx_offset_hz) < s.samp_rate,
        "rx_offset_hz must be less than the sample rate, or rx would hold nothing of tx");
    require(s.channel_rate_hz >= 0 && s.channel_rate_hz <= s.samp_rate / SHORTEST_FRAME,
            "channel_rate_hz must be from 0 to 1/256 of the sample rate");
    require(s.status_interval >= 1, "the status interval must be at least 1 sample");
    return s;
}

} // namespace gr::fdsic::kernel
