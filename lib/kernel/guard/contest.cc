#include "kernel/guard/contest.h"

#include "kernel/band_levels.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double DECISIVE = 1e3; // nats
} // namespace

double contest::judge(const frame& f)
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
    // DC has a tracker of its own. Here it would be one sample that outweighs all others.
    const auto [re, im] = sums(f.count, [=](int i) {
        return std::array{ at(signal, i).re, at(signal, i).im };
    });
    each(f.count, [=, dc = cx{ re / f.count, im / f.count }](int i) {
        put(signal, i, at(signal, i) - dc);
    });
    const sample* difference = d_difference.transform(signal, f.count).data();

    float* power = d_power.data();
    each(BINS, [=](int i) { power[i] = at(difference, i).norm(); });
    const band_levels levels = summarise(power);
    d_noise.weigh(power,
                  levels.bins,
                  coincidence(new_energy < old_energy ? f.challenger : f.incumbent,
                              signal,
                              f.count));
    // One noise for all bands: that under the difference. Were each band weighted by its
    // own, a small gain beside a remote signal would outweigh a large loss under it.
    double disturbed = 1e-60, total = 0;
    for (int band = 0; band < BANDS; band++)
        disturbed += levels.power[band] / d_noise.weight[band],
            total += levels.power[band];
    const double gain = 2.0 / BINS * correlation(mean, difference, BINS).real() +
                        f.allowance * unit * unit * f.count;
    double nats = gain * total / disturbed;
    if (new_energy > 2 * old_energy) // whatever the allowance
        nats = std::min(nats, 0.0);
    if (!std::isfinite(nats))
        nats = std::isfinite(new_energy) ? DECISIVE : -DECISIVE;
    d_evidence = std::max(d_evidence + nats, 0.0);
    d_total += nats;
    return nats;
}

} // namespace gr::fdsic::kernel
