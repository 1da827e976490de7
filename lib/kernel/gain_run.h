// Tiles that are judged together, for a gain and for its turn from tile to tile.
#pragma once

#include "kernel/tile_fit.h"

namespace gr::fdsic::kernel {

class gain_run
{
public:
    // `time` is in tiles.
    void add(const tile_fit& tile, double time)
    {
        d_pooled.pool(tile);
        d_moment += time * tile.sums.prediction;
        d_tiles.push_back({ tile.sums.cross + tile.sums.prediction, time });
    }
    void clear() { d_pooled = {}, d_moment = 0, d_tiles.clear(); }

    const tile_fit& pooled() const { return d_pooled; }
    // The time that the pooled error stands for.
    double middle() const { return d_moment / d_pooled.sums.prediction; }

    // Radians a tile, if rx turns against the prediction beyond doubt; or else 0. With a
    // turn, the pooled error becomes the one at middle().
    double take_turn(double bandwidth)
    {
        complex lagged = 0, turned = 0;
        for (size_t t = 1; t < d_tiles.size(); t++)
            if (d_tiles[t].time - d_tiles[t - 1].time < 1.5)
                lagged += d_tiles[t].held * std::conj(d_tiles[t - 1].held);
        if (lagged == 0.0)
            return 0;
        const double turn = std::arg(lagged), prediction = d_pooled.sums.prediction;
        for (const auto& [held, time] : d_tiles)
            turned += held * std::polar(1.0, -turn * (time - middle()));
        const double before = d_pooled.noise() * d_pooled.count,
                     plain = std::norm(complex(d_pooled.sums.cross) + prediction),
                     after = std::max(before - (std::norm(turned) - plain) / prediction,
                                      1e-6 * before);
        if (!((bandwidth * d_pooled.count - 2) * std::log(before / after) > CERTAIN))
            return 0;
        d_pooled.sums.cross = sample(turned - prediction);
        d_pooled.sums.residual = after + d_pooled.explained() * d_pooled.count;
        return turn;
    }

private:
    using complex = std::complex<double>;

    struct entry {
        complex held; // Σ rx·conj(prediction)
        double time;
    };

    tile_fit d_pooled;
    double d_moment = 0;
    std::vector<entry> d_tiles;
};

} // namespace gr::fdsic::kernel
