#include "kernel/track/gain_steps.h"

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

// A loud remote station's preamble is an error in the repeated part alone. `y` is the
// prediction, `z` its new part and `e` the residual.
bool shows_in_new_part(const tile_fit& run,
                       const sample* y,
                       const sample* z,
                       const sample* e,
                       double bandwidth)
{
    const complex overlap = correlation(y, z, run.count),
                  error = complex(correlation(e, z, run.count)) / overlap;
    // The noise is that beside z, which in a burst may be only a few samples.
    const auto [before, after] = sums(run.count, [=, found = cx(error)](int i) {
        const float weight = at(z, i).norm() / (run.sums.prediction / run.count);
        return std::array{ weight * at(e, i).norm(),
                           weight * (at(e, i) - at(y, i) * found).norm() };
    });
    const double shown =
        std::norm(error * overlap) * bandwidth / (run.sums.prediction / run.count);
    return shown > ENOUGH_FOR_A_GAIN / 2 * before && shown > CERTAIN * after &&
           std::norm(error) > std::norm(run.error()) / 2;
}

void mend(tile_fit& tile, sample* y, sample* e, complex error)
{
    each(tile.count, [=, more = cx(error)](int i) {
        const cx change = at(y, i) * more;
        put(y, i, at(y, i) + change), put(e, i, at(e, i) - change);
    });
    tile.sums.cross = correlation(e, y, tile.count);
    tile.sums.prediction = energy(y, tile.count);
    tile.out = tile.sums.residual = energy(e, tile.count);
}
} // namespace

complex
gain_steps::follow(const predicted_frame& f, frame_fit& fit, const tx_spectrum& bands)
{
    const double bandwidth = bands.usual_bandwidth;
    complex factor = 1;
    for (int first = 0; first < f.count; first += TILE) {
        tile_fit &tile = fit.tiles[first / TILE], run;
        if (!f.is_audible(tile, std::norm(factor)))
            continue;
        for (int t = first / TILE;
             t < FRAME / TILE && bandwidth * run.count < ENOUGH_FOR_A_GAIN;
             t++)
            run.pool(fit.tiles[t]);
        run.classify(d_usual_noise, bandwidth);
        // No remote signal cancels the interference so deeply as an underflow does.
        const bool silent = run.sums.rx_ac < 1e-3 * run.sums.prediction;
        if (f.new_part && (run.stepped || run.misfit) && !silent &&
            !shows_in_new_part(run,
                               f.prediction + first,
                               f.new_part() + first,
                               f.residual + first,
                               bandwidth))
            run.stepped = run.misfit = false;
        // Under a wide tx, nothing but a change of gain can so dominate the residual.
        run.stepped |= !run.misfit && !bands.is_narrow() && !f.new_part &&
                       run.explained() > 16 * std::max(run.noise(), d_usual_noise);
        tile.stepped = run.stepped, tile.misfit = run.misfit;
        if (!run.misfit)
            d_usual_noise += (run.noise() - d_usual_noise) / (d_usual_noise > 0 ? 16 : 1);
        if (!run.stepped)
            continue;
        factor *= 1.0 + run.error();
        for (int from = first; from < f.count; from += TILE)
            mend(fit.tiles[from / TILE],
                 f.prediction + from,
                 f.residual + from,
                 run.error());
    }
    return factor;
}

} // namespace gr::fdsic::kernel
