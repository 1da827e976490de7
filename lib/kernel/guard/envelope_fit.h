// How much quieter the output is where the prediction is small.
//
// The difference is what distortion, clipping and phase noise leave, which the state
// cannot know. Noise and a remote signal are as loud there as anywhere.
#pragma once

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

class envelope_fit
{
public:
    envelope_fit() = default;
    envelope_fit(const sample* prediction, const sample* out, int count, double bandwidth)
    {
        const float y = energy(prediction, count) / count;
        const auto sum_between = [&](float low, float high) {
            return sums(count, [=](int i) {
                const float now = at(prediction, i).norm();
                const float inside = (now >= low * y) & (now < high * y) ? 1.0f : 0.0f;
                return std::array{ inside, inside * at(out, i).norm() };
            });
        };
        const auto [sent, heard] = sum_between(EDGES[0], count);
        if (!(y > 1e-30f && heard > 1e-30f))
            return;
        for (size_t k = 0; k < d_classes.size(); k++) {
            const auto [samples, power] = sum_between(EDGES[k], EDGES[k + 1]);
            d_classes[k] = { bandwidth * samples, bandwidth * power / heard * sent };
        }
    }

    void pool(const envelope_fit& other)
    {
        for (size_t k = 0; k < d_classes.size(); k++)
            d_classes[k].samples += other.d_classes[k].samples,
                d_classes[k].power += other.d_classes[k].power;
    }
    // Less three standard deviations of chance.
    double share() const
    {
        double least = 1;
        for (const auto& [samples, power] : d_classes)
            if (samples > 0)
                least = std::min(least, (power + 3 * std::sqrt(power + 9)) / samples);
        return 1 - least;
    }

private:
    // Of the prediction's mean power. Below the first, tx is off, and so may a remote
    // station be that shares its slots.
    static constexpr float EDGES[] = { 0.01f, 0.1f, 0.25f, 0.5f, 1 };

    struct amplitude_class {
        double samples = 0, power = 0; // independent ones, and against the mean
    };
    std::array<amplitude_class, std::size(EDGES) - 1> d_classes;
};

} // namespace gr::fdsic::kernel
