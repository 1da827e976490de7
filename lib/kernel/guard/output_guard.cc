#include "kernel/guard/output_guard.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int PART = 16; // samples, of a tile that a fault may begin or end in
// DC is taken to change as often as the narrowest remote signal that could cancel it.
constexpr double DC_BANDWIDTH = 1.0 / BINS;
} // namespace

void output_guard::judge(double nats)
{
    d_evidence =
        std::isfinite(nats) ? std::clamp(d_evidence + nats, 0.0, CERTAIN) : CERTAIN;
    d_passing = d_evidence == CERTAIN || (d_passing && d_evidence > 0);
}

int output_guard::protect(const transmitters& tx,
                          const predicted_frame& frame,
                          double bandwidth)
{
    const sample *rx = frame.rx, dc = frame.dc;
    sample* out = frame.residual;
    const bool repeats = any_repeats(tx);
    int first = 0, decided = 0, passed = 0;
    const auto pass = [&] {
        std::copy(rx + decided, rx + first, out + decided);
        passed += first - decided;
    };
    const auto take = [&](int count, double left, double received, double without_dc) {
        const double ratio = (left + 1e-30) / (received + 1e-30);
        const double louder = std::log(ratio);
        double nats = bandwidth * count * louder;
        if (ratio > 1) {
            // A remote station's preamble may cancel ours for all its length.
            float fresh = 1;
            for (const auto& transmitter : tx)
                fresh = std::min(fresh, transmitter.new_share(first, count));
            const double by_dc = std::log(
                std::clamp((without_dc + 1e-30) / (received + 1e-30), 1.0, ratio));
            nats = count * (bandwidth * fresh * (louder - by_dc) + DC_BANDWIDTH * by_dc);
        }
        // A ratio alone would let a remote signal of steady level add up to evidence.
        judge(std::min(nats, bandwidth * (left - received) / (d_usual + 1e-30)));
        first += count;
        if (d_evidence == CERTAIN)
            pass();
        if (d_evidence == CERTAIN || (ratio < 1 && d_evidence == 0))
            decided = first;
    };
    for (const tile_fit& tile : frame.tiles) {
        const int end = first + tile.count;
        if (tile.count == 0)
            break;
        // By parts, where a fault or a preamble may begin or end.
        if (tile.residual > tile.rx ? repeats
                                    : tile.residual > 1e-2 * tile.prediction &&
                                          tile.residual > 4 * tile.count * d_usual) {
            while (first < end) {
                const int count = std::min(PART, end - first);
                const auto [without_dc] = sums(count, [=, offset = cx(dc)](int i) {
                    return std::array{ (at(rx, first + i) - offset).norm() };
                });
                take(count,
                     energy(out + first, count),
                     energy(rx + first, count),
                     without_dc);
            }
        } else {
            take(tile.count, tile.residual, tile.rx, tile.rx_ac);
        }
        if (!tile.misfit && tile.residual <= tile.rx)
            d_usual += (tile.residual / tile.count - d_usual) / 16;
    }
    if (d_passing)
        pass();
    return passed;
}

} // namespace gr::fdsic::kernel
