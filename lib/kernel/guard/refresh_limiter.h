// Spaces out requests for a new calibration, ever wider while they keep coming.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gr::fdsic::kernel {

class refresh_limiter
{
public:
    // True when a request is to be made now. One that comes too soon waits for its turn.
    bool pass(int samples, bool wanted)
    {
        d_wait -= samples;
        d_wanted = d_wanted || (wanted && d_started >= SHORTEST);
        d_started = std::min(d_started + samples, SHORTEST);
        if (!d_wanted || d_wait > 0)
            return false;
        if (d_wait < -2 * d_pause)
            d_pause = SHORTEST; // it has been quiet for a while
        d_wait = d_pause, d_wanted = false;
        d_pause = std::min(2 * d_pause, LONGEST);
        return true;
    }

    // The radio really is changing, so the next request should not be held back for long.
    void expect_change() { d_pause = SHORTEST, d_wait = std::min(d_wait, SHORTEST); }

private:
    static constexpr int64_t SHORTEST = 1 << 17, LONGEST = 1 << 24; // samples

    int64_t d_pause = SHORTEST, d_wait = 0;
    int64_t d_started = 0; // the first warm-up is under way until SHORTEST
    bool d_wanted = false;
};

} // namespace gr::fdsic::kernel
