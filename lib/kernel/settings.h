// The limits of the settings.
#pragma once

#include <algorithm>
#include <cmath>
#include <gnuradio/fdsic/settings.h>

namespace gr::fdsic::kernel {

// Returns its argument, or throws std::invalid_argument with what is wrong in it.
const settings& checked(const settings& s);
int64_t checked_length(int64_t window_length);

inline bool is_kept(const settings& s, int tx)
{
    return std::count(s.keep_tx.begin(), s.keep_tx.end(), tx);
}

// The radians a sample by which rx's tuning turns tx.
inline double offset_turn(const settings& s)
{
    return -2 * M_PI * s.rx_offset_hz / s.samp_rate;
}

} // namespace gr::fdsic::kernel
