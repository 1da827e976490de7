// How well a prediction fits one tile of rx.
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

constexpr double CERTAIN = 25; // squared standard deviations

struct tile_fit {
    tile_sums sums{}; // before anything was learnt from the tile
    double out = 0;   // the energy of what is left
    int count = 0;
    bool stepped = false; // the gain had jumped
    bool misfit = false;  // rx does not hold the prediction at any gain

    // By how much of itself the prediction falls short.
    std::complex<double> error() const
    {
        return std::complex<double>(sums.cross) / double(sums.prediction);
    }
    // The residual's power, were that mended.
    double noise() const
    {
        const double left = sums.residual - std::norm(error()) * sums.prediction;
        return std::max(left, 1e-12 * sums.prediction) / count;
    }
    double error_variance() const { return noise() / sums.prediction; }

    // A large error is either a step in gain or a fault, such as a transmit underflow or
    // streams that have slipped. `colour` is how much more than white noise the residual
    // may disturb a tile.
    void classify(double usual_noise, double colour)
    {
        if (std::norm(error()) <= std::max(0.25, CERTAIN * error_variance() * colour))
            return;
        const double explained = std::norm(1.0 + error()) * sums.prediction;
        stepped = explained > 4 * count * noise() ||
                  (noise() < 2 * usual_noise && explained > 4 * CERTAIN * noise());
        stepped &= explained > 1e-6 * sums.prediction; // less is a muted receiver
        misfit = !stepped;
    }

    // Sets `out` for a prediction that is (1 + correction) times the one in `sums`.
    void correct(std::complex<double> correction)
    {
        const double gained =
            (std::conj(correction) * std::complex<double>(sums.cross)).real();
        out =
            std::max(sums.residual - 2 * gained + std::norm(correction) * sums.prediction,
                     1e-12 * sums.prediction);
    }
};

struct frame_fit {
    std::array<tile_fit, FRAME / TILE> tiles{};

    template <typename Part>
    double total(Part part) const
    {
        double sum = 0;
        for (const tile_fit& tile : tiles)
            sum += part(tile);
        return sum;
    }
    double out() const
    {
        return total([](auto& t) { return t.out; });
    }
    double rx() const
    {
        return total([](auto& t) { return t.sums.rx_ac; });
    }
    double prediction() const
    {
        return total([](auto& t) { return t.sums.prediction; });
    }
    bool stepped() const
    {
        return total([](auto& t) { return t.stepped; });
    }
    bool misfit() const
    {
        return total([](auto& t) { return t.misfit; });
    }
};

} // namespace gr::fdsic::kernel
