// The channel as a list of echoes, for people to read.
#pragma once

#include "kernel/track/channel.h"

namespace gr::fdsic::kernel {

struct echo {
    int input, lag;  // samples after the strongest path into this receiver
    double level_db; // against that path
    double doppler;  // cycles a sample; 0 if it shows no steady turn
};

// The strongest ones, in order of input and lag. Echoes closer than tx's bandwidth can
// resolve show as one.
std::vector<echo> list_echoes(const channel& state);

} // namespace gr::fdsic::kernel
