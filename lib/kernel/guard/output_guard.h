// Passes rx through wherever subtraction would make it louder.
//
// A remote signal can cancel the interference by chance, for as long as tx takes to
// change. So Page's test sums the evidence over tx's independent samples, and rx then
// passes from where that evidence began, as far as the frame reaches back.
#pragma once

#include "kernel/basis/transmitter.h"
#include "kernel/guard/tile_fit.h"

namespace gr::fdsic::kernel {

class output_guard
{
public:
    // Returns how many of the frame's samples were passed.
    int protect(const transmitters& tx, const predicted_frame& frame, double bandwidth);

private:
    void judge(double nats);

    double d_evidence = 0; // nats
    bool d_passing = false;
    double d_usual = 0; // power of recent tiles that fitted
};

} // namespace gr::fdsic::kernel
