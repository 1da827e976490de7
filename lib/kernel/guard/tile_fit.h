// How well a prediction fits one tile of rx, or a run of tiles.
//
// A remote signal may have any power, and may lie wholly within tx's band. So evidence
// counts only tx's independent samples, `bandwidth` for each sample, and rests on ratios
// of powers: one gain leaves less than x of n such samples with probability x^(n − 1).
#pragma once

#include "kernel/frame.h"
#include "kernel/priors.h"
#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

// Independent samples that a gain is judged on. Of these, a remote signal hardly ever
// loses 10 dB to it.
constexpr double ENOUGH_FOR_A_GAIN = 12;

struct tile_fit {
    // Energies: as received, without DC, of the prediction and of what is left.
    double rx = 0, rx_ac = 0, prediction = 0, residual = 0;
    complex cross;        // Σ residual·conj(prediction)
    complex sum, squares; // Σ residual and Σ residual², for DC
    int count = 0;
    bool misfit = false; // rx does not hold the prediction at any gain

    void pool(const tile_fit& other)
    {
        rx += other.rx, rx_ac += other.rx_ac, prediction += other.prediction;
        residual += other.residual, cross += other.cross, count += other.count;
        sum += other.sum, squares += other.squares, misfit |= other.misfit;
    }

    // By how much of itself the prediction falls short.
    complex error() const { return cross / (prediction + 1e-300); }
    // The power that this error explains, and the residual's were it mended.
    double explained() const { return std::norm(error()) * prediction / count; }
    double noise() const
    {
        return std::max(residual / count - explained(),
                        (1e-6 * residual + LOWEST_FLOOR * prediction) / count + 1e-300);
    }
    // That the error is no chance, in nats.
    double evidence(double bandwidth) const
    {
        return std::max(bandwidth * count - 1, 0.0) * std::log1p(explained() / noise());
    }
};

// One frame of rx, what was predicted of it, and what is left.
struct predicted_frame {
    const sample* rx;
    sample dc;
    sample *prediction, *residual;
    int count;
    std::array<tile_fit, FRAME / TILE> tiles{};

    int tile_count() const { return (count + TILE - 1) / TILE; }

    // Forms the residual and the sums, from one tile on.
    void compare(int from = 0)
    {
        for (int first = from * TILE; first < count; first += TILE) {
            const int length = std::min(TILE, count - first);
            tiles[first / TILE] = vectorised([=] { return compare(first, length); });
        }
    }

    tile_fit whole() const
    {
        tile_fit sum;
        for (const tile_fit& tile : tiles)
            sum.pool(tile);
        return sum;
    }

private:
    tile_fit compare(int first, int length) const
    {
        const sample *r = rx + first, *y = prediction + first;
        sample* e = residual + first;
        pack all{}, ac{}, predicted{}, sum{};
        split_product left, cross;
        pack_loop(length, [&, offset = pack::all(dc)](int i, int count) {
            const pack given = pack::at(r, i, count), expected = pack::at(y, i, count);
            const pack heard = (given - offset).first(count), error = heard - expected;
            error.put(e, i, count);
            all.v += given.v * given.v, ac.v += heard.v * heard.v;
            predicted.v += expected.v * expected.v, sum = sum + error;
            left.add(error, error), cross.add(error, expected);
        });
        return { all.sum(),         ac.sum(),    predicted.sum(), left.with_conj().real(),
                 cross.with_conj(), sum.total(), left.plain(),    length };
    }
};

// The fit of no prediction, to at most FRAME samples.
inline tile_fit sums_of(sample* residual, int count)
{
    static spectrum nothing(FRAME);
    predicted_frame frame{ residual, 0, nothing.data(), residual, count };
    return frame.compare(), frame.whole();
}

} // namespace gr::fdsic::kernel
