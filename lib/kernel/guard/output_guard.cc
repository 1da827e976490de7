#include "kernel/guard/output_guard.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
// For a tile that a fault begins or ends in, which may be quieter as a whole. A narrow
// remote signal can all but cancel the interference for so short a time, but only one
// that is about as loud.
void pass_louder_parts(const sample* rx, sample* out, int count)
{
    constexpr int PART = 16;
    for (int i = 0; i < count; i += PART)
        if (const int n = std::min(PART, count - i);
            energy(out + i, n) > 4 * energy(rx + i, n))
            std::copy_n(rx + i, n, out + i);
}

// Under a strong remote signal a right prediction makes some tiles louder by chance, so
// the excess must also be more than chance explains.
bool is_louder(const tile_fit& tile, sample dc, double colour, double usual)
{
    const double subtracted =
        tile.sums.prediction + tile.count * std::norm(std::complex<double>(dc));
    const double excess = tile.out - tile.sums.rx,
                 noise = std::max(std::min(colour, 16.0) * tile.sums.rx / tile.count,
                                  colour * usual);
    return !std::isfinite(tile.out) ||
           (excess > 0 &&
            std::pow(excess + subtracted, 2) > CERTAIN * 2 * subtracted * noise);
}
} // namespace

int output_guard::protect(
    const sample* rx, sample dc, sample* out, const frame_fit& fit, double colour)
{
    int passed = 0;
    for (const tile_fit& tile : fit.tiles) {
        if (tile.count == 0)
            break;
        if (is_louder(tile, dc, colour, d_usual)) {
            std::copy_n(rx, tile.count, out);
            passed += tile.count;
        } else {
            if (tile.out > 1e-2 * tile.sums.prediction &&
                tile.out > (4 * tile.count + CERTAIN * colour) * d_usual)
                pass_louder_parts(rx, out, tile.count);
            if (!tile.misfit)
                d_usual += (tile.out / tile.count - d_usual) / 16;
        }
        rx += TILE, out += TILE;
    }
    return passed;
}

} // namespace gr::fdsic::kernel
