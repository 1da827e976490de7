#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gr::fdsic {

//! \brief What a canceller is made with. Each stage reads the fields that concern it.
struct settings {
    double samp_rate = 25e6;
    int tx_channels = 1, rx_channels = 1;
    //! Follow the delay and the channel.
    bool track = true;
    //! Whether a radio sets the pace; when absent, an rx_time tag says so.
    std::optional<bool> live;

    //! In samples: one for every tx, or one for each. Searched for when absent.
    std::vector<std::optional<int64_t>> delays{ std::nullopt };
    int max_delay = 65536;

    //! The windows, as calibration_capture::make describes them.
    std::vector<std::pair<int64_t, int64_t>> intervals;
    int64_t period = 0, length = 65536, automatic_length = 0;
    std::string tag = "calibrate";
    bool warm_up = false;
    //! Automatic windows begin only when a refresh is asked for.
    bool on_request = false;
    //! The share of the sample rate that tx occupies; 0 measures it.
    double bandwidth = 0;

    //! Subtract only what holds still, so that a radar keeps its targets.
    bool keep_moving = false;
    //! These tx channels are modelled, and left in the output.
    std::vector<int> keep_tx;
    //! rx's centre frequency less tx's.
    double rx_offset_hz = 0;

    //! Channel messages for each second of signal, or 0 for none.
    double channel_rate_hz = 0;
    //! Samples between status messages.
    int64_t status_interval = 1 << 20;
};

} // namespace gr::fdsic
