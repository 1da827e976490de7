// Notices the changes of power after which a calibration must begin again.
#pragma once

#include "kernel/window/front_end.h"
#include <algorithm>
#include <utility>

namespace gr::fdsic::kernel {

// tx's power has changed for good: the amplifier then has another curve.
class level_watch
{
public:
    // Samples of the current block, in order.
    void add(const sample* tx, int count)
    {
        for (int i = 0; i < count; i++) {
            const std::complex<double> x = is_usable(tx[i]) ? tx[i] : 0;
            d_block.energy += std::norm(x), d_block.count += x != 0.0;
            if (x != 0.0 && d_last != 0.0) {
                d_block.neighbours += x * std::conj(d_last);
                d_block.pairs += (std::norm(x) + std::norm(d_last)) / 2;
            }
            d_last = x;
        }
    }

    // True when the level differs from the last one reported, or else from the first.
    bool end_block(int64_t position)
    {
        const sums block = std::exchange(d_block, {});
        d_last = 0;
        if (block.energy <= GAP * d_level * block.count)
            return false;
        d_span.energy += block.energy, d_span.count += block.count;
        d_span.neighbours += block.neighbours, d_span.pairs += block.pairs;
        // A narrow signal fades for a long time by itself.
        const double correlation = std::abs(d_span.neighbours) / (d_span.pairs + 1e-300);
        const double bandwidth = std::sqrt(6 * std::max(1 - correlation, 0.0)) / M_PI;
        if (d_span.count < SHORTEST ||
            d_span.count * std::max(bandwidth, 1e-3) < INDEPENDENT)
            return false;
        const double level = d_span.energy / d_span.count;
        d_span = {};
        if (d_level == 0)
            d_level = level;
        if ((level < CHANGE * d_level && d_level < CHANGE * level) || position < d_next)
            return false;
        // A tx whose every packet has its own power is not worth following.
        d_pause = position > d_next + 4 * d_pause
                      ? SHORTEST
                      : std::min<int64_t>(8 * d_pause, 1 << 26);
        d_next = position + d_pause, d_level = level;
        return true;
    }

private:
    static constexpr double CHANGE = 2.5; // 4 dB: 14 deviations of so many samples' mean
    static constexpr double INDEPENDENT = 256;
    static constexpr double GAP = 3e-3; // of the level
    static constexpr int SHORTEST = 2048;

    struct sums {
        double energy = 0, count = 0, pairs = 0;
        std::complex<double> neighbours;
    };

    sums d_block, d_span;
    std::complex<double> d_last;
    double d_level = 0;
    int64_t d_next = 0, d_pause = 0;
};

// Notices that rx is far louder than ever although tx is not, as when an amplifier is
// switched on. The windows so far then hold no interference to learn from.
class onset_watch
{
public:
    void add(const sample* tx, const sample* rx, int count)
    {
        for (int i = 0; i < count; i++)
            if (is_usable(tx[i]) && is_usable(rx[i]))
                d_tx += std::norm(tx[i]), d_rx += std::norm(rx[i]);
    }

    bool end_block()
    {
        const double tx = std::exchange(d_tx, 0), rx = std::exchange(d_rx, 0);
        const bool onset = rx > RISE * d_most_rx && tx > 0 && tx < 2 * d_most_tx;
        d_most_tx = std::max(d_most_tx, tx), d_most_rx = std::max(d_most_rx, rx);
        return onset;
    }

private:
    static constexpr double RISE = 16; // more than a signal's own fading gives

    double d_tx = 0, d_rx = 0, d_most_tx = 0, d_most_rx = 0; // energies of a block
};

} // namespace gr::fdsic::kernel
