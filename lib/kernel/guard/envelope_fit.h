// How much of the output's power rises and falls with the prediction's.
//
// That is what distortion, clipping and phase noise leave, which the state cannot know.
#pragma once

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

class envelope_fit
{
public:
    envelope_fit() = default;
    envelope_fit(const sample* prediction, const sample* out, int count, double bandwidth)
    {
        const float y = energy(prediction, count) / count, e = energy(out, count) / count;
        if (!(y > 1e-30f && e > 1e-30f))
            return;
        const auto [shared, own] = sums(count, [=, a = 1 / y, b = 1 / e](int i) {
            const float swing = at(prediction, i).norm() * a - 1;
            return std::array{ swing * at(out, i).norm() * b, swing * swing };
        });
        d_shared = bandwidth * shared, d_own = bandwidth * own;
    }

    void pool(const envelope_fit& other)
    {
        d_shared += other.d_shared, d_own += other.d_own;
    }
    // Less three standard deviations of chance.
    double share() const
    {
        return std::max((d_shared - 3 * std::sqrt(d_own)) / (d_own + 1e-30), 0.0);
    }

private:
    double d_shared = 0, d_own = 0;
};

} // namespace gr::fdsic::kernel
