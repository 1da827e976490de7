#include "kernel/track/still_channel.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
// The first lag, and the one after the last.
constexpr std::pair<int, int> SPANS[] = { { -16, 17 },
                                          { -16, 32 },
                                          { -24, 64 },
                                          { -32, 128 },
                                          { -48, 256 },
                                          { -96, 384 },
                                          { -EARLY_TAPS, TAPS - EARLY_TAPS } };
constexpr int WITH_TAILS = 2; // the span that holds all of a fraction of a sample
constexpr double PRIOR_PRECISION = 10; // of a tap, where the interference is about 1
// A step is damped in bands with less than this share of the mean information, where it
// would follow the rounding of the other bands.
constexpr double ROUNDING = 1e-7;
constexpr double GROWTH = 0.11; // of the information, between solves
constexpr double CHANGED = 15;  // an innovation's square in variances: 3e-7 by chance
constexpr int TRIAL_FRAMES = 8;
constexpr int MEMORY_FRAMES = 8192;
constexpr int PATIENCE =
    8; // frames of large errors, before they count as the usual state
// Solves, and trials of longer spans, may each take about a twentieth of the tracker's
// time, while its errors are small.
constexpr double CREDIT_A_FRAME = 3e3, MOST_CREDIT = 3e6;

double cost(int span, int inputs)
{
    const double length = SPANS[span].second - SPANS[span].first;
    return inputs * inputs * (inputs * length * length / 2 + 2e4);
}
} // namespace

still_channel::still_channel(int inputs)
    : d_inputs(inputs),
      d_taps(inputs),
      d_solution(inputs),
      d_unexplained(inputs),
      d_information(inputs * (inputs + 1) / 2, spectrum(BINS)),
      d_pending(d_information),
      d_gradient(inputs, spectrum(BINS)),
      d_step(d_gradient),
      d_band_information(inputs),
      d_band_pending(inputs),
      d_band_gradient(inputs),
      d_credit(MOST_CREDIT * inputs * inputs),
      d_growth_credit(d_credit),
      d_solver(inputs)
{
}

int still_channel::first_tap() const { return EARLY_TAPS + SPANS[d_span].first; }
int still_channel::end_tap() const { return EARLY_TAPS + SPANS[d_span].second; }

void still_channel::cover_tails() { d_span = std::max(d_span, WITH_TAILS); }

double still_channel::expected_error(const tx_spectrum& bands) const
{
    double error = 0;
    for (int a = 0; a < d_inputs; a++)
        for (int band = 0; band < BANDS; band++)
            error += bands.band_product(band, a, a).real() /
                     (d_band_information[a][band] + d_band_pending[a][band] +
                      BAND_BINS * PRIOR_PRECISION);
    return error * (end_tap() - first_tap()) / BANDS / bands.samples;
}

void still_channel::shift(int by, int input)
{
    kernel::shift(d_taps[input], by);
    // Its products with the other inputs turn, as a delay turns its spectrum.
    for (int a = 0, pair = 0; a < d_inputs; a++)
        for (int b = 0; b <= a; b++, pair++)
            for (int i = 0, lag = by * ((a == input) - (b == input)); lag && i < BINS;
                 i++)
                d_information[pair][i] *=
                    sample(std::polar(1.0, 2 * M_PI * lag * i / BINS));
    drop_pending();
    std::fill(d_unexplained.begin(), d_unexplained.end(), tap_array{});
}

bool still_channel::learn(const tx_spectrum& bands, const evidence& frame, bool urgent)
{
    if (bands.has_new_band)
        open_new_bands();
    d_restless_frames = frame.is_calm ? 0 : std::min(d_restless_frames + 1, PATIENCE);
    const bool settled = frame.is_calm || d_restless_frames == PATIENCE;
    for (int band = 0; settled && band < BANDS; band++)
        d_known[band] |= bands.occupied[band];
    d_pending_is_calm &= settled;

    accumulate(bands, frame);
    d_due |= forget_changed_bands(bands);
    d_due = d_due || has_grown(bands);
    const double channels = d_inputs * d_inputs;
    const double earned = CREDIT_A_FRAME * channels * (frame.is_calm && !urgent ? 1 : 6);
    d_futile_trials *= frame.is_calm;
    d_credit = std::min(d_credit + earned, MOST_CREDIT * channels);
    d_growth_credit = std::min(d_growth_credit + earned / (1 + d_futile_trials),
                               MOST_CREDIT * channels);
    // Once trials of longer spans are rationed, each waits for evidence worth the cost.
    const bool gathering = d_growth_credit > 0 &&
                           d_growth_credit < cost(std::size(SPANS) - 1, d_inputs) &&
                           d_pending_frames < TRIAL_FRAMES;
    if (!d_due || d_credit < 0 || gathering)
        return false;
    // While the near taps are far off, any long filter seems to help.
    solve(d_pending_is_calm);
    return true;
}

void still_channel::doubt_distortion(float kept)
{
    for (int band = 0; band < BANDS; band++)
        if (!d_sounded[band])
            discount(band, kept);
}

// The amplifier's model is never good enough for tx itself to rely on.
void still_channel::open_new_bands()
{
    drop_pending();
    doubt_distortion(0);
    d_restless_frames = 0;
    d_credit = d_growth_credit = MOST_CREDIT * d_inputs * d_inputs;
}

void still_channel::discount(int band, float kept)
{
    for (spectrum& pair : d_information)
        for (int k = 0; k < BAND_BINS; k++)
            pair[band * BAND_BINS + k] *= kept;
    for (auto& input : d_band_information)
        input[band] *= kept;
    d_was_discounted = true;
}

void still_channel::drop_pending()
{
    for (auto* spectra : { &d_pending, &d_gradient })
        for (spectrum& bins : *spectra)
            std::fill(bins.begin(), bins.end(), 0);
    for (int a = 0; a < d_inputs; a++)
        d_band_pending[a] = {}, d_band_gradient[a] = {};
    d_pending_frames = 0, d_due = false, d_pending_is_calm = true;
}

void still_channel::accumulate(const tx_spectrum& bands, const evidence& frame)
{
    const float* weight = frame.noise.weight.data();
    for (int a = 0, pair = 0; a < d_inputs; a++) {
        for (int b = 0; b <= a; b++, pair++)
            vectorised(
                [=, sum = d_pending[pair].data(), product = bands.product(a, b).data()] {
                    for (int band = 0; band < BANDS; band++)
                        loop(BAND_BINS, [=, w = weight[band]](int k) {
                            const int i = band * BAND_BINS + k;
                            put(sum, i, at(sum, i) + at(product, i) * w);
                        });
                });
        each(BINS, [sum = d_gradient[a].data(), now = frame.gradient[a].data()](int i) {
            put(sum, i, at(sum, i) + at(now, i));
        });
        for (int band = 0; band < BANDS; band++) {
            d_band_pending[a][band] +=
                bands.band_product(band, a, a).real() * weight[band];
            d_band_gradient[a][band] += frame.band_gradient[a][band];
        }
    }
    for (int band = 0; band < BANDS; band++)
        d_sounded[band] |= bands.occupied[band];
    d_pending_frames++;
}

bool still_channel::forget_changed_bands(const tx_spectrum& bands)
{
    bool changed = false;
    for (int band = 0; band < BANDS; band++) {
        // Where tx was once, its distortion is no match for what that taught.
        if (bands.has_hopped && d_sounded[band] && !bands.occupied[band])
            continue;
        double kept = 1;
        for (int a = 0; a < d_inputs; a++) {
            const double fresh = d_band_pending[a][band],
                         old = d_band_information[a][band];
            const double squared = std::norm(d_band_gradient[a][band]) / BINS;
            if (squared * (old + BAND_BINS * PRIOR_PRECISION) >
                CHANGED * fresh * (old + fresh))
                kept = std::min(kept, fresh * fresh / (squared * old + 1e-30));
        }
        if (kept < 1)
            discount(band, kept), changed = true;
    }
    return changed;
}

bool still_channel::has_grown(const tx_spectrum& bands) const
{
    double grown = 0, total = 0;
    for (int a = 0; a < d_inputs; a++) {
        for (int band = 0; band < BANDS; band++) {
            const double now = bands.band_product(band, a, a).real();
            const double fresh = d_band_pending[a][band];
            grown += now * fresh /
                     (d_band_information[a][band] + fresh + BAND_BINS * PRIOR_PRECISION);
            total += now;
        }
    }
    return grown > GROWTH * total || d_pending_frames > MEMORY_FRAMES * GROWTH;
}

void still_channel::solve(bool may_grow)
{
    const float kept = 1 - float(d_pending_frames) / MEMORY_FRAMES;
    // Old information only makes way for new, so a loud remote signal erases nothing.
    per_band<float> band_kept;
    for (int band = 0; band < BANDS; band++) {
        double old = 1e-30, fresh = 0;
        for (int a = 0; a < d_inputs; a++)
            old += d_band_information[a][band], fresh += d_band_pending[a][band];
        band_kept[band] = std::max<double>(kept, 1 - fresh / old);
    }
    const float kept_outside = std::exchange(d_was_discounted, false) ? 0 : kept;
    for (int a = 0, pair = 0; a < d_inputs; a++) {
        for (int b = 0; b <= a; b++, pair++) {
            each(BINS,
                 [&band_kept,
                  sum = d_information[pair].data(),
                  fresh = d_pending[pair].data()](int i) {
                     put(sum, i, at(sum, i) * band_kept[i / BAND_BINS] + at(fresh, i));
                 });
            // In double precision, since bands differ by up to 100 dB. Inputs that are
            // alike need more on the diagonal than the rounding of their products.
            const double loading = a == b && d_inputs > 1 ? 1 + 1e-5 : 1;
            std::copy(
                d_information[pair].begin(), d_information[pair].end(), d_bins.begin());
            inverse_fft(d_bins, d_lags);
            const double ridge = PRIOR_PRECISION + ROUNDING * d_lags[0].real() / BINS;
            d_solver.set(a, b, d_lags, loading / BINS, a == b ? ridge : 0);
        }
        for (int band = 0; band < BANDS; band++)
            d_band_information[a][band] =
                band_kept[band] * d_band_information[a][band] + d_band_pending[a][band];
        d_transform.to_taps(d_gradient[a], d_solution[a]);
        each(TAPS, [=, &sum = d_unexplained[a], &fresh = d_solution[a]](int i) {
            sum.set(i, sum[i] * kept_outside + fresh[i]);
        });
    }
    drop_pending();
    choose_span(may_grow);
    apply_solution();
    d_was_discounted = !may_grow;
}

// A longer span must explain twice what noise alone would give it.
void still_channel::choose_span(bool may_grow)
{
    double informed = 0; // the share of the bins that the data decide, over all inputs
    for (int a = 0; a < d_inputs; a++)
        for (const sample bin : d_information[a * (a + 3) / 2])
            informed += bin.real() / (bin.real() + PRIOR_PRECISION) / BINS;

    d_solver.start(d_unexplained, EARLY_TAPS);
    double best = 0;
    const int shortest = d_span,
              longest = may_grow && d_growth_credit > 0 ? std::size(SPANS) - 1 : d_span;
    for (int span = shortest; span <= longest; span++) {
        const auto [first, end] = SPANS[span];
        d_solver.grow_to(EARLY_TAPS + first, EARLY_TAPS + end);
        const double merit =
            d_solver.explained() - 2 * informed * (end - first) - 12 * (span > shortest);
        if (span == shortest || merit > best) {
            best = merit, d_span = span;
            d_solver.read(d_solution);
        }
    }
    if (longest > shortest)
        d_futile_trials = d_span > shortest ? 0 : std::min(d_futile_trials + 1, 15);
    d_credit -= cost(shortest, d_inputs);
    d_growth_credit -= cost(longest, d_inputs) - cost(shortest, d_inputs);
}

void still_channel::apply_solution()
{
    for (int a = 0; a < d_inputs; a++) {
        each(TAPS, [&taps = d_taps[a], &step = d_solution[a]](int i) {
            taps.set(i, taps[i] + step[i]);
        });
        d_transform.to_bins(d_solution[a], d_step[a]);
    }
    for (int a = 0; a < d_inputs; a++) {
        std::fill(d_scratch.begin(), d_scratch.end(), 0);
        for (int b = 0; b < d_inputs; b++) {
            const int high = std::max(a, b),
                      pair = high * (high + 1) / 2 + std::min(a, b);
            each(BINS,
                 [sum = d_scratch.data(),
                  step = d_step[b].data(),
                  information = d_information[pair].data(),
                  sign = a >= b ? 1.0f : -1.0f](int i) {
                     const cx value = at(information, i);
                     put(sum,
                         i,
                         at(sum, i) + cx{ value.re, sign * value.im } * at(step, i));
                 });
        }
        d_transform.to_taps(d_scratch, d_solution[a]);
        for (int i = 0; i < TAPS; i++) {
            const bool inside = i >= first_tap() && i < end_tap();
            d_unexplained[a].set(
                i, inside ? cx{ 0, 0 } : d_unexplained[a][i] - d_solution[a][i]);
        }
    }
}

} // namespace gr::fdsic::kernel
