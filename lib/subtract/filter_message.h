// Reads the filter in a message from icl_predictor.
#pragma once

#include "kernel/filter/calibrated_filter.h"
#include "messages.h"

namespace gr::fdsic {

inline kernel::path_design read_path(const pmt::pmt_t& fields, int input)
{
    return { input,
             pmt::c32vector_elements(field(fields, "mixes")),
             pmt::c32vector_elements(field(fields, "taps")),
             gr_complex(pmt::to_complex(field(fields, "image"))),
             pmt::to_double(field(fields, "tx_power")) };
}

inline kernel::filter_design read_design(const pmt::pmt_t& message, int tx_channels)
{
    kernel::filter_design design{ {},
                                  gr_complex(pmt::to_complex(field(message, "dc"))),
                                  pmt::to_double(field(message, "predicted_residual")) };
    if (has_field(message, "expected_error"))
        design.expected_error = pmt::to_double(field(message, "expected_error"));
    const pmt::pmt_t paths = has_field(message, "paths") ? field(message, "paths")
                                                         : pmt::make_vector(1, message);
    if (int(pmt::length(paths)) != tx_channels)
        throw std::invalid_argument("it is for " + std::to_string(pmt::length(paths)) +
                                    " transmitter(s), not " +
                                    std::to_string(tx_channels));
    for (int a = 0; a < tx_channels; a++)
        if (const pmt::pmt_t path = pmt::vector_ref(paths, a); !pmt::is_null(path))
            design.paths.push_back(read_path(path, a));
    return design;
}

} // namespace gr::fdsic
