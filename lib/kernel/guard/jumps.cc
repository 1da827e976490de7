#include "kernel/guard/jumps.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double GROSS = 0.25; // the square of an error that no remote signal fakes
constexpr double SUDDEN = 16;  // times the usual residual
constexpr double DOMINANT = 4; // times what a step leaves unexplained
constexpr double MUTED = 1e-6; // of the prediction: less is no step, but silence
constexpr double ALIKE = 0.3;  // the share by which two turns may differ
constexpr double JITTER = 0.1; // radians: smaller steps may be errors in timing bursts

enum class fault { none, step, misfit };

fault classify(const tile_fit& run, double bandwidth, double usual)
{
    if (run.evidence(bandwidth) <= CERTAIN)
        return fault::none;
    if (std::norm(run.error()) <= GROSS)
        return bandwidth >= NARROW && run.explained() > SUDDEN * usual &&
                       run.explained() > DOMINANT * run.noise()
                   ? fault::step
                   : fault::none;
    const double held = std::norm(1.0 + run.error()) * run.prediction;
    const bool heard =
        held > DOMINANT * run.count * run.noise() ||
        (run.noise() < 2 * usual && held * bandwidth > 4 * CERTAIN * run.noise());
    return heard && held > MUTED * run.prediction ? fault::step : fault::misfit;
}

// A loud remote station's preamble is an error in the repeated part alone.
bool shows_in_new_part(const tile_fit& run,
                       int first,
                       const predicted_frame& frame,
                       const channel& state,
                       const transmitters& tx,
                       double bandwidth)
{
    std::vector<branch_spectra> parts(tx.size(), { spectrum(BINS), spectrum(BINS) });
    sent_spectra sent{};
    for (size_t a = 0; a < tx.size(); a++)
        tx[a].new_part(parts[a]), sent[a] = &parts[a];
    spectrum predicted(FRAME);
    state.predict(sent, frame.count, HIGHEST_FLOOR, predicted.data());

    const sample *y = frame.prediction + first, *z = &predicted[first],
                 *e = frame.residual + first;
    const complex overlap = correlation(y, z, run.count),
                  error = complex(correlation(e, z, run.count)) / overlap;
    // The noise is that beside z, which in a burst may be only a few samples.
    const double power = run.prediction / run.count;
    const auto [before, after] =
        sums(run.count, [=, found = cx(error), unit = float(1 / power)](int i) {
            const float weight = at(z, i).norm() * unit;
            return std::array{ weight * at(e, i).norm(),
                               weight * (at(e, i) - at(y, i) * found).norm() };
        });
    const double shown = std::norm(error * overlap) * bandwidth / power;
    return shown > ENOUGH_FOR_A_GAIN / 2 * before && shown > CERTAIN * after &&
           std::norm(error) > std::norm(run.error()) / 2;
}

// How fast rx turns against the prediction within the run; 0 unless that is certain.
// Between two bursts it may have turned by any number of cycles.
double turn_within(const tile_fit& run,
                   int first,
                   const predicted_frame& frame,
                   double bandwidth)
{
    const sample *y = frame.prediction + first, *e = frame.residual + first;
    const auto [power, moment] = sums(run.count, [=](int i) {
        return std::array{ at(y, i).norm(), at(y, i).norm() * i };
    });
    const cx back = 1.0 / (1.0 + run.error());
    const auto [tilt, spread] = sums(run.count, [=, middle = moment / power](int i) {
        const float u = i - middle;
        return std::array{ (at(e, i) * at(y, i).conj() * back).im * u,
                           at(y, i).norm() * u * u };
    });
    const double explained = double(tilt) * tilt / spread / back.norm();
    // The noise is that of the samples which tx is on for, and at most all of them.
    const double on = std::min<double>(std::sqrt(12 * spread / power), run.count);
    const double noise = std::max(run.noise() * run.count - explained, 0.0) / on;
    return explained * bandwidth > CERTAIN * noise ? tilt / spread : 0;
}
} // namespace

complex jumps::follow(predicted_frame& frame,
                      channel& state,
                      const transmitters& tx,
                      double bandwidth,
                      double usual)
{
    complex steps = 1;

    for (int t = 0; t < frame.tile_count(); t++) {
        tile_fit run;
        for (int k = t;
             k < frame.tile_count() && bandwidth * run.count < ENOUGH_FOR_A_GAIN;
             k++)
            run.pool(frame.tiles[k]);
        if (bandwidth * run.count < ENOUGH_FOR_A_GAIN / 2)
            break;
        const fault found = classify(run, bandwidth, usual);
        // A remote chirp that falls on ours is a small step, for the length of a symbol.
        if (longest_chirp(tx) > 0 && std::norm(run.error()) <= GROSS)
            continue;
        // No remote signal cancels the interference so deeply as an underflow does.
        const bool silent = run.rx_ac < 1e-3 * run.prediction;
        if (found == fault::none || !is_familiar(state, tx) ||
            (any_repeats(tx) && !silent &&
             !shows_in_new_part(run, t * TILE, frame, state, tx, bandwidth)))
            continue;
        // Under a tx that moves on, the error may be one band's alone.
        if ((frame.tiles[t].misfit = found == fault::misfit) || !state.has_staying_tx())
            continue;

        // Two steps in a row that make up for the same turn are a frequency offset.
        const complex factor = 1.0 + run.error(), change = std::log(factor);
        const double time = t * TILE + run.count / 2.0 - frame.count;
        double turn = turn_within(run, t * TILE, frame, bandwidth);
        if (turn == 0 && std::abs(change.imag()) > JITTER)
            turn = change.imag() / (d_since + time);
        const bool turns = std::abs(turn - d_turn) < ALIKE * std::abs(turn) &&
                           std::abs(change.real()) < std::abs(change.imag()) / 2;
        state.jump(factor,
                   turns ? turn : 0,
                   time,
                   run.noise() / (std::norm(factor) * run.prediction * bandwidth));
        d_turn = turns ? 0 : turn, d_since = -time, steps *= factor;

        spectrum predicted(FRAME);
        state.predict(spectra_of(tx), frame.count, LOWEST_FLOOR, predicted.data());
        std::copy(&predicted[t * TILE],
                  predicted.data() + frame.count,
                  frame.prediction + t * TILE);
        frame.compare(t);
    }
    return steps;
}

} // namespace gr::fdsic::kernel
