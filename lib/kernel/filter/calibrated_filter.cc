#include "kernel/filter/calibrated_filter.h"

#include "kernel/vectorised.h"
#include <utility>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr double IDLE = 1e-4; // of the calibrated interference power
constexpr int SHORTEST = 32;  // samples that a gain is measured on
} // namespace

calibrated_filter::calibrated_filter(const filter_design& design)
    : dc(design.dc),
      pruning_error(design.pruning_error),
      d_banks(design.paths.begin(), design.paths.end())
{
    if (d_banks.empty() || !is_usable(dc))
        throw std::invalid_argument("its values are not all finite");
    for (const fir_bank& bank : d_banks)
        d_power += bank.power();
}

int calibrated_filter::taps() const
{
    int count = 0;
    for (const fir_bank& bank : d_banks)
        count += bank.taps();
    return count;
}

// The tile that begins `first` samples into the frame.
void calibrated_filter::predict(const channel_pointers& tx,
                                int first,
                                int count,
                                workspace& w) const
{
    bool onto = false;
    for (const fir_bank& bank : d_banks) {
        if (!tx[bank.input])
            continue;
        const sample* span = tx[bank.input] + BEFORE + first - MARGIN;
        if (count == TILE) {
            bank.predict(span, std::exchange(onto, true), w);
            continue;
        }
        sample padded[SPAN]{};
        std::copy_n(span, count + 2 * MARGIN, padded);
        bank.predict(padded, std::exchange(onto, true), w);
    }
    for (float* part : { w.prediction.re, w.prediction.im })
        std::fill(part + MARGIN + count * onto, part + MARGIN + TILE, 0);
}

frame_fit calibrated_filter::cancel(const channel_pointers& tx,
                                    const sample* rx,
                                    sample* out,
                                    int count,
                                    std::optional<double> bandwidth,
                                    workspace& w)
{
    const bool adapt = bandwidth.has_value();
    frame_fit fit;
    for (int first = 0; first < count; first += TILE) {
        tile_fit& tile = fit.tiles[first / TILE];
        tile.count = std::min(TILE, count - first);
        w.upcoming = { rx + first, out + first, tx[0] + BEFORE + first + TILE + MARGIN };
        predict(tx, first, tile.count, w);

        sample padded[TILE];
        if (tile.count < TILE)
            std::fill(std::copy_n(rx + first, tile.count, padded), padded + TILE, dc);
        const double turn = gain.turn() / TILE;
        const complex before = gain.log_gain();
        const complex middle = before + complex(0, adapt ? 0 : turn * first);
        tile.sums = compare(tile.count < TILE ? padded : rx + first,
                            dc,
                            sample(std::exp(middle - complex(0, turn * (TILE - 1) / 2))),
                            turn,
                            w);
        tile.sums.rx = std::max(tile.sums.rx - (TILE - tile.count) * std::norm(dc), 0.0f);

        // A gap between bursts says nothing, unless its tx is still plainly heard.
        const double idle = IDLE * tile.count * d_power * std::exp(2 * before.real());
        if (adapt && tile.count >= SHORTEST &&
            tile.sums.prediction > std::min<double>(tile.sums.residual, idle))
            gain.measure(tile, *bandwidth);

        // The tile has not been output yet, so it gets the gain that it helped to
        // estimate, unless that could take much of a remote signal.
        const complex step = adapt && *bandwidth >= NARROW ? gain.log_gain() - before : 0;
        const complex correction = std::norm(step) < 1e-8 ? step : std::exp(step) - 1.0;
        tile.correct(correction);
        emit(sample(correction), out + first, w);
        if (adapt)
            gain.advance(double(tile.count) / TILE);
    }
    return fit;
}

void calibrated_filter::add_prediction(
    const channel_pointers& tx, float weight, sample* out, int count, workspace& w) const
{
    w.upcoming = {};
    for (int first = 0; first < count; first += TILE) {
        const int length = std::min(TILE, count - first);
        predict(tx, first, length, w);
        const complex turned(0, gain.turn() * (first - count) / TILE);
        each(length,
             [=, &y = w.prediction, g = cx(std::exp(gain.log_gain() + turned)) * weight](
                 int i) {
                 put(out,
                     first + i,
                     at(out, first + i) + cx{ y.re[MARGIN + i], y.im[MARGIN + i] } * g);
             });
    }
}

} // namespace gr::fdsic::kernel
