// The limits of the settings.
#pragma once

#include <gnuradio/fdsic/settings.h>

namespace gr::fdsic::kernel {

// Returns its argument, or throws std::invalid_argument with what is wrong in it.
const settings& checked(const settings& s);
int64_t checked_length(int64_t window_length);

} // namespace gr::fdsic::kernel
