#include "kernel/guard/local_taps.h"

#include "kernel/priors.h"
#include <Eigen/Cholesky>

namespace gr::fdsic::kernel {

namespace {
constexpr size_t MOST_TAPS = 10; // for each tx
constexpr double STRETCH = 32;   // independent samples, for each tx
constexpr int SHORTEST_STRETCH = 128;
constexpr double LOADING = 1e-4; // under a slow sweep the taps are nearly alike
constexpr double AVERAGED = 64;  // stretches
constexpr double BEYOND = 2;     // times the power of any remote signal
constexpr double WORTHY = 3;     // times what one tap explains of such a signal by chance
constexpr double WORTH_SAMPLES = 5 * FRAME; // over which that is averaged
// Of what they explain: so much is left with no remote signal.
constexpr double MISFIT = 0.05;
constexpr double STEEPEST = 16; // times the recent power, that one frame counts for
// A remote sweep of our slope is an echo to these taps. After a quiet interval the user
// has said that there is a station, so they are sought only so near the main path.
constexpr int NEAR = 32;         // samples
constexpr int MOST_UNFITTED = 8; // frames
} // namespace

stretch_fit::stretch_fit(const std::vector<const sample*>& signals,
                         const sample* residual,
                         int from,
                         int length)
    : first(from), count(length)
{
    const int n = signals.size();
    Eigen::MatrixXcd information(n, n);
    Eigen::VectorXcd gradient(n);
    for (int k = 0; k < n; k++) {
        gradient[k] = correlation(residual + first, signals[k] + first, count);
        for (int i = 0; i <= k; i++)
            information(k, i) =
                correlation(signals[i] + first, signals[k] + first, count);
    }
    information.diagonal() = information.diagonal().array() * (1 + LOADING) + 1e-30;
    const Eigen::MatrixXcd variance =
        information.llt().solve(Eigen::MatrixXcd::Identity(n, n));
    gains = variance * gradient;
    own = gains.cwiseAbs2().cwiseQuotient(variance.diagonal().real()) / count;
    explained = gradient.dot(gains).real() / count;
}

// Neither the first frames, which the state does not fit yet, nor a click may set it for
// long.
void local_taps::note_unexplained(double power, double stretches)
{
    d_stretches = std::min(d_stretches + stretches, AVERAGED);
    const double share = std::min(stretches / d_stretches, 1.0);
    if (d_stretches < AVERAGED || !(d_recent > 0)) {
        d_highest = d_recent = std::pow(d_recent, 1 - share) * std::pow(power, share);
        return;
    }
    d_recent += (std::min(power, STEEPEST * d_recent) - d_recent) * share;
    d_highest = std::max(d_highest, d_recent);
}

// A short frame is fitted together with those before it, and with fewer taps if they are
// too few, so that no more is taken of a remote signal.
std::vector<stretch_fit>
local_taps::fit(const transmitters& tx, double bandwidth, int count)
{
    d_sent.resize(tx.size(), { spectrum(BINS), spectrum(BINS) });
    for (size_t a = 0; a < tx.size(); a++) {
        inverse_fft(tx[a].sent()[0], d_sent[a][0]);
        each(BINS, [x = d_sent[a][0].data(), image = d_sent[a][1].data()](int i) {
            put(image, i, at(x, i).conj());
        });
    }
    const double length =
        std::max<double>(STRETCH * tx.size() / bandwidth, SHORTEST_STRETCH);
    const int span = std::clamp<double>(length, count, d_held);
    std::vector<const sample*> signals(std::clamp<double>(
        std::round(MOST_TAPS * tx.size() * span / length), 1, d_taps.size()));
    for (size_t k = 0; k < signals.size(); k++)
        signals[k] = signal(d_taps[k]);

    const int parts = std::max<int>(std::lround(span / length), 1);
    const auto start = [=](int p) { return FRAME - span + p * span / parts; };
    std::vector<stretch_fit> stretches;
    for (int p = 0; p < parts; p++)
        stretches.emplace_back(signals, d_past.data(), start(p), start(p + 1) - start(p));
    return stretches;
}

void local_taps::subtract(const stretch_fit& s, predicted_frame& frame, bool from_output)
{
    const int frame_start = FRAME - frame.count, first = std::max(s.first, frame_start),
              count = s.first + s.count - first;
    for (int k = 0; k < s.gains.size(); k++) {
        tap& t = d_taps[k];
        t.worth += (s.own[k] - t.worth) * count / WORTH_SAMPLES;
        const auto take_from = [&](sample* e) {
            each(count, [=, x = signal(t) + first, gain = cx(s.gains[k])](int i) {
                put(e, i, at(e, i) - at(x, i) * gain);
            });
        };
        take_from(&d_left[first]);
        if (from_output && !std::count(d_kept.begin(), d_kept.end(), t.input))
            take_from(frame.residual + first - frame_start);
    }
}

// The lag that best matches what they have left is tried on the samples to come. Up to
// two taps go, so that few stay under a loud remote signal.
void local_taps::replace_a_tap(const transmitters& tx, int reach)
{
    std::stable_sort(d_taps.begin() + 2 * tx.size(), d_taps.end(), [](auto& a, auto& b) {
        return a.worth > b.worth;
    });
    const double least = WORTHY * d_highest / (STRETCH * tx.size());
    for (int gone = 0; gone < 2 && d_taps.size() > 2 * tx.size(); gone++)
        if (d_taps.size() >= MOST_TAPS * tx.size() || d_taps.back().worth < least)
            d_taps.pop_back();

    thread_local spectrum padded(BINS), left(BINS), products(BINS), lags(BINS);
    std::copy(d_left.begin(), d_left.end(), &padded[BEFORE]);
    forward_fft(padded, left);
    tap best{ 0, 0, false, 0 };
    for (int a = 0; a < int(tx.size()); a++) {
        const spectrum& sent = tx[a].sent()[0];
        std::fill(products.begin(), products.end(), 0);
        add_cross(products, sent, left, 1);
        inverse_fft(products, lags);
        for (const tap& t : d_taps)
            if (t.input == a)
                lags[bin_of(t.lag)] = 0;
        const double unit = double(energy(sent.data(), BINS)) * FRAME * FRAME;
        const int main = d_taps[a].lag, end = std::min(main + reach, LATE_TAPS);
        for (int lag = std::max(main - reach, -EARLY_TAPS); lag < end; lag++)
            if (const double worth = std::norm(lags[bin_of(lag)]) / unit;
                worth > best.worth)
                best = { a, lag, false, worth };
    }
    d_taps.push_back(best);
}

bool local_taps::mend(const channel& state,
                      const transmitters& tx,
                      double bandwidth,
                      bool had_quiet,
                      predicted_frame& frame)
{
    double swept = 0;
    for (const transmitter& t : tx)
        swept = std::max(swept, t.repeats().swept_band());
    // A hop is noticed only some frames later, and those have the largest error.
    if (swept > 0 || !state.has_staying_tx())
        d_stayed = 0;
    // But a tx that is too narrow for a whole stretch also seems to hop by chance.
    if (d_stayed > (bandwidth * FRAME < STRETCH ? 0 : DWELL_SECONDS * d_rate_hz))
        return interrupt(), false;
    const int count = frame.count;
    std::copy_n(frame.residual, count, roll(d_past, count));
    std::fill_n(roll(d_left, count), count, 0);
    d_held = std::min(d_held + count, FRAME);
    // In an underflow the residual is loud, but rx itself holds only the remote signal.
    const double heard = frame.whole().rx_ac / count;
    const double power = std::min<double>(energy(frame.residual, count) / count, heard);
    d_highest *= std::exp(-count / (REMOTE_SECONDS * d_rate_hz));
    if (power < BEYOND * d_highest && ++d_unfitted < MOST_UNFITTED)
        return false;
    d_unfitted = 0;

    d_taps.resize(std::max(d_taps.size(), 2 * tx.size()));
    for (int a = 0; a < state.inputs(); a++) {
        const int lag =
            std::clamp(state.apparent_lag(a, state.still.lag(a)), -EARLY_TAPS, LATE_TAPS);
        d_taps[a] = { a, lag, false, 0 }, d_taps[tx.size() + a] = { a, lag, true, 0 };
    }
    const std::vector<stretch_fit> stretches = fit(tx, std::max(bandwidth, swept), count);
    const int span = FRAME - stretches[0].first;
    const double all = energy(&d_past[FRAME - span], span) / span;
    double left = all;
    for (const stretch_fit& s : stretches)
        left -= s.explained * s.count / span;
    if (!std::isnormal(left) || left < 0)
        return false;
    note_unexplained(std::max(left - MISFIT * (all - left), MISFIT * left),
                     double(stretches.size()) * count / span);

    std::copy_n(frame.residual, count, &d_left[FRAME - count]);
    bool mended = false;
    for (const stretch_fit& s : stretches) {
        const bool used =
            std::min(s.explained, heard) > BEYOND * std::max(d_highest, left);
        subtract(s, frame, used), mended |= used;
    }
    for (int t = 0; mended && t < frame.tile_count(); t++)
        frame.tiles[t].residual = energy(frame.residual + t * TILE, frame.tiles[t].count);
    if ((d_unsearched += count) >= FRAME)
        replace_a_tap(tx, had_quiet ? NEAR : TAPS), d_unsearched = 0;
    return mended;
}

} // namespace gr::fdsic::kernel
