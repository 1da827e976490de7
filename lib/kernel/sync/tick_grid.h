// A radio begins each burst on a tick of its clock, a whole number of which make a
// sample. Once the bursts' fractions of a sample show that grid, it times each of them
// more exactly than the burst itself can.
#pragma once

#include <algorithm>
#include <array>
#include <complex>

namespace gr::fdsic::kernel {

class tick_grid
{
public:
    // How far `time` is past its tick, or 0 if the bursts lie on no grid. In samples.
    double distance(double time, double deviation)
    {
        d_bursts = std::min(d_bursts + 1, MEMORY);
        d_variance += (deviation * deviation - d_variance) / d_bursts;
        const complex once = std::polar(1.0, 2 * M_PI * time);
        complex phasor = 1;
        for (complex& mean : d_means)
            phasor *= once, mean += (phasor - mean) / double(d_bursts);
        for (int ticks = 1; d_bursts >= FEWEST && ticks <= MOST_TICKS; ticks++) {
            const complex mean = d_means[ticks - 1];
            const double radians = 2 * M_PI * ticks, spread = -std::log(std::norm(mean));
            if (spread > std::min(SHARP, WIDER * d_variance * radians * radians))
                continue;
            const double off = std::arg(std::polar(1.0, radians * time) / mean) / radians;
            return off * off < 25 * std::max(deviation * deviation, d_variance) ? off : 0;
        }
        return 0;
    }

private:
    using complex = std::complex<double>;

    static constexpr int MOST_TICKS = 64, MEMORY = 64;
    // FEWEST bursts at random times lie within SHARP rad² of a grid once in 1e4.
    static constexpr int FEWEST = 8;
    static constexpr double SHARP = 0.05;
    static constexpr double WIDER = 4; // than the fits state; beyond it the grid slides

    std::array<complex, MOST_TICKS> d_means{}; // of exp(j·2π·ticks·time)
    double d_variance = 0;
    int d_bursts = 0;
};

} // namespace gr::fdsic::kernel
