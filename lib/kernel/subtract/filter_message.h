// Reads the filter in a message from the model.
#pragma once

#include "kernel/filter/calibrated_filter.h"
#include "kernel/message.h"

namespace gr::fdsic::kernel {

inline path_design read_path(const fields& path, int input)
{
    return { input,
             field<std::vector<sample>>(path, "mixes"),
             field<std::vector<sample>>(path, "taps"),
             sample(number<complex>(path, "image")),
             number(path, "tx_power") };
}

inline echo_design read_echoes(const fields& echoes, int input)
{
    return { input,
             field<std::vector<sample>>(echoes, "taps"),
             field<std::vector<sample>>(echoes, "curves"),
             field<std::vector<sample>>(echoes, "memory"),
             sample(number<complex>(echoes, "image")),
             sample(number<complex>(echoes, "rx_image")),
             number(echoes, "tx_power") };
}

inline filter_design read_design(const fields& message, int tx_channels)
{
    filter_design design{ {},
                          sample(number<complex>(message, "dc")),
                          number(message, "predicted_residual") };
    if (message.count("expected_error"))
        design.expected_error = number(message, "expected_error");
    const values paths = field_or(message, "paths", values(1, message));
    if (int(paths.size()) != tx_channels)
        throw std::invalid_argument("it is for " + std::to_string(paths.size()) +
                                    " transmitter(s), not " +
                                    std::to_string(tx_channels));
    for (int a = 0; a < tx_channels; a++) {
        const fields* path = paths[a].as<fields>();
        if (path)
            design.paths.push_back(read_path(*path, a));
        if (path && path->count("echoes"))
            design.echoes.push_back(read_echoes(field<fields>(*path, "echoes"), a));
    }
    return design;
}

} // namespace gr::fdsic::kernel
