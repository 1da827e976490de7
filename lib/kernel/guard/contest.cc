#include "kernel/guard/contest.h"

#include "kernel/band_levels.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double DECISIVE = 1e3; // nats
} // namespace

void contest::judge(const frame& f)
{
    const float unit = std::sqrt(f.count / (f.rx_energy + 1e-30));
    sample* signal = d_signal.data();
    const auto [old_energy, new_energy] =
        sums(f.count, [=, a = f.incumbent, b = f.challenger](int i) {
            const cx first = at(a, i) * unit, second = at(b, i) * unit;
            put(signal, i, (first + second) * 0.5f);
            return std::array{ first.norm(), second.norm() };
        });
    const sample* mean = d_noise.transform(signal, f.count).data();
    if (f.new_difference)
        each(f.count,
             [=, d = f.new_difference](int i) { put(signal, i, at(d, i) * unit); });
    else
        each(f.count, [=, a = f.incumbent, b = f.challenger](int i) {
            put(signal, i, (at(a, i) - at(b, i)) * unit);
        });
    const sample* difference = d_difference.transform(signal, f.count).data();

    float* power = d_power.data();
    each(BINS, [=](int i) { power[i] = at(difference, i).norm(); });
    d_noise.weigh(power, summarise(power).bins);
    double nats = 0;
    for (int band = 0; band < BANDS; band++)
        nats +=
            2 * d_noise.weight[band] / BINS *
            correlation(mean + band * BAND_BINS, difference + band * BAND_BINS, BAND_BINS)
                .real();
    nats += f.allowance * unit * unit * f.count * f.count / (old_energy + 1e-30);
    // A narrow tx yields few nats a frame, however plain the case.
    if (old_energy > 0.1 * f.count && new_energy < old_energy / 8)
        nats = DECISIVE;
    // Nor can small gains in many bands make up for a large loss in a few.
    if (new_energy > 2 * old_energy)
        nats = std::min(nats, 0.0);
    if (!std::isfinite(nats))
        nats = std::isfinite(new_energy) ? DECISIVE : -DECISIVE;
    d_evidence = std::max(d_evidence + nats, 0.0);
    d_total += nats;
}

} // namespace gr::fdsic::kernel
