// How well a prediction fits one tile of rx, or a run of tiles.
//
// A remote signal may have any power, and may lie wholly within tx's band. So evidence
// counts only tx's independent samples, `bandwidth` for each sample, and rests on ratios
// of powers: one gain leaves less than x of n such samples with probability x^(n − 1).
#pragma once

#include "kernel/frame.h"

namespace gr::fdsic::kernel {

constexpr double CERTAIN = 25; // nats, or squared standard deviations
// Independent samples that a gain is judged on. Of these, a remote signal hardly ever
// loses 10 dB to it.
constexpr double ENOUGH_FOR_A_GAIN = 12;

struct tile_fit {
    tile_sums sums{}; // before anything was learnt from the tile
    double out = 0;   // the energy of what is left
    int count = 0;
    bool stepped = false; // the gain had jumped
    bool misfit = false;  // rx does not hold the prediction at any gain

    void pool(const tile_fit& other)
    {
        sums.rx += other.sums.rx, sums.rx_ac += other.sums.rx_ac;
        sums.prediction += other.sums.prediction, sums.residual += other.sums.residual;
        sums.cross += other.sums.cross, out += other.out, count += other.count;
    }

    // By how much of itself the prediction falls short.
    std::complex<double> error() const
    {
        return std::complex<double>(sums.cross) / double(sums.prediction);
    }
    // The power that this error explains, and the residual's were it mended.
    double explained() const { return std::norm(error()) * sums.prediction / count; }
    double noise() const
    {
        return std::max<double>(sums.residual / count - explained(),
                                1e-7 * sums.residual / count +
                                    1e-12 * sums.prediction / count);
    }
    // That the error is no chance, in nats.
    double evidence(double bandwidth) const
    {
        return std::max(bandwidth * count - 1, 0.0) * std::log1p(explained() / noise());
    }
    // Such that the error's square, in these variances, is that evidence.
    double error_variance(double bandwidth) const
    {
        const double ratio = explained() / noise() + 1e-9;
        return noise() * count / sums.prediction * ratio / std::log1p(ratio) /
               std::max(bandwidth * count - 1, 1e-3);
    }

    // A large error is either a step in gain or a fault, such as a transmit underflow or
    // streams that have slipped.
    void classify(double usual_noise, double bandwidth)
    {
        if (std::norm(error()) <= 0.25 || evidence(bandwidth) <= CERTAIN)
            return;
        const double held = std::norm(1.0 + error()) * sums.prediction;
        stepped = held > 4 * count * noise() ||
                  (noise() < 2 * usual_noise && held * bandwidth > 4 * CERTAIN * noise());
        stepped &= held > 1e-6 * sums.prediction; // less is a muted receiver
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
