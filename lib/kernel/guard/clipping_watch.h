// A receiver's clipping would be learnt as the amplifier's, so a spell of it is waited
// out. If it lasts, though, that is better than a stale channel.
#pragma once

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

class clipping_watch
{
public:
    // Whether this frame is to be waited out. Only a `suspect` one is looked at.
    bool spoils(const sample* rx, int count, bool suspect)
    {
        const bool clipped = suspect && is_clipped(rx, count);
        d_frames = std::clamp(d_frames + (clipped ? 1 : -1), 0, 2 * SPELL);
        return clipped && d_frames <= SPELL;
    }

private:
    static constexpr int SPELL = 64; // frames

    // A converter's rail shows as a largest I or Q value that comes up again and again.
    static bool is_clipped(const sample* rx, int count)
    {
        const auto* parts = reinterpret_cast<const float*>(rx);
        float largest = 0;
        for (int i = 0; i < 2 * count;
             i += 16) // enough of them to meet a rail this common
            largest = std::max(largest, std::abs(parts[i]));
        const auto [on_rail] = sums(2 * count, [=](int i) {
            const float gap = std::abs(std::abs(parts[i]) - largest);
            return std::array{ gap < 1e-4f * largest ? 1.0f : 0.0f };
        });
        return on_rail > count / 16;
    }

    int d_frames = 0;
};

} // namespace gr::fdsic::kernel
