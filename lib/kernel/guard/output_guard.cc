#include "kernel/guard/output_guard.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int PART = 16; // samples, of a tile that a fault may begin or end in
} // namespace

void output_guard::judge(double ratio, double independent)
{
    d_evidence =
        std::isfinite(ratio)
            ? std::clamp(d_evidence + independent * std::log(ratio), 0.0, CERTAIN)
            : CERTAIN;
    d_passing = d_evidence == CERTAIN || (d_passing && d_evidence > 0);
}

int output_guard::protect(const transmitters& tx,
                          const sample* rx,
                          sample* out,
                          const frame_fit& fit,
                          double bandwidth)
{
    int first = 0, decided = 0, passed = 0;
    const auto pass = [&] {
        std::copy(rx + decided, rx + first, out + decided);
        passed += first - decided;
    };
    const auto take = [&](int count, double out_energy, double rx_energy) {
        const double ratio = (out_energy + 1e-30) / (rx_energy + 1e-30);
        // A remote station's preamble may cancel ours for all its length.
        float fresh = 1;
        for (size_t a = 0; ratio > 1 && a < tx.size(); a++)
            fresh = std::min(fresh, tx[a]->new_share(first, count));
        judge(ratio, bandwidth * count * fresh);
        first += count;
        if (d_evidence == CERTAIN)
            pass();
        if (d_evidence == CERTAIN || (ratio < 1 && d_evidence == 0))
            decided = first;
    };
    for (const tile_fit& tile : fit.tiles) {
        const int end = first + tile.count;
        if (tile.count == 0)
            break;
        if (tile.out <= tile.sums.rx && tile.out > 1e-2 * tile.sums.prediction &&
            tile.out > 4 * tile.count * d_usual) {
            while (first < end) {
                const int count = std::min(PART, end - first);
                take(count, energy(out + first, count), energy(rx + first, count));
            }
        } else {
            take(tile.count, tile.out, tile.sums.rx);
        }
        if (!tile.misfit && tile.out <= tile.sums.rx)
            d_usual += (tile.out / tile.count - d_usual) / 16;
    }
    if (d_passing)
        pass();
    return passed;
}

} // namespace gr::fdsic::kernel
