#include "kernel/basis/tx_level.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
// The polynomials serve a mean power this far above the one that they were scaled for.
constexpr float HEADROOM = 16;
constexpr float TOO_LOUD = 4 * HEADROOM; // a narrow signal's peaks stay below this
constexpr float SPIKE = 1e4;             // times the typical power: no signal, but damage
constexpr int BLOCK = 256;
} // namespace

void tx_level::clean(sample* tx, int count) const
{
    std::vector<float> powers;
    for (int i = 0; i < count; i++)
        if (is_usable(tx[i], 1e15f) && std::norm(tx[i]) > 0)
            powers.push_back(std::norm(tx[i]));
    // A burst is longer than this, and a spike shorter.
    const auto high = powers.begin() + std::min<size_t>(16, powers.size() / 2);
    std::nth_element(powers.begin(), high, powers.end(), std::greater());
    const float limit = SPIKE * std::max(powers.empty() ? 0 : *high, d_unit_power);
    for (int i = 0; i < count; i++)
        if (!is_usable(tx[i], 1e15f) || std::norm(tx[i]) > limit)
            tx[i] = 0;
}

bool tx_level::take(sample* tx, int count, bool may_rescale)
{
    // Blocks are weighted by their energy, so that gaps do not count.
    const auto measure = [=] {
        double weighted = 0, sum = 1e-300;
        for (int i = 0; i < count; i += BLOCK) {
            const double block = energy(tx + i, std::min(BLOCK, count - i));
            weighted += block * block / BLOCK, sum += block;
        }
        return std::pair(weighted / sum, sum);
    };
    auto [level, total] = measure();
    if (!(level <= HEADROOM * d_unit_power)) {
        clean(tx, count);
        std::tie(level, total) = measure();
    }
    d_loud_samples = std::max(d_loud_samples - count, 0);
    if (level < 1e-30)
        return false;

    // Damage to tx is over within two frames, and a louder signal is not.
    const bool loud = level > HEADROOM * d_unit_power;
    d_loud_frames = std::max(d_loud_frames + (loud ? 1 : -1.0f / 1024), 0.0f);
    const bool young =
        d_energy < BLOCK; // the scale may be that of a burst's first samples
    const double units = std::min<double>(level / d_unit_power, TOO_LOUD);
    const double samples = total / level, kept = std::exp(-samples / (1 << 16));
    d_energy = kept * d_energy + samples * units;
    d_weighted = kept * d_weighted + samples * units * units;
    const bool lasting = d_loud_frames > 2.5f && d_weighted > HEADROOM * d_energy;
    if (loud && (young || (lasting && may_rescale))) {
        d_unit_power = level, d_loud_frames = 0, d_loud_samples = 0;
        d_energy = d_weighted = samples;
        return true;
    }
    if (units == TOO_LOUD)
        d_loud_samples = BINS;
    return false;
}

} // namespace gr::fdsic::kernel
