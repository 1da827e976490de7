#include "kernel/track/innovation.h"

#include "kernel/priors.h"
#include <Eigen/Cholesky>
#include <numeric>

namespace gr::fdsic::kernel {

using Eigen::MatrixXcd, Eigen::VectorXcd;
using kind = gains::kind;

namespace {
constexpr int WIDE_BANDS = 16, WIDTH = BANDS / WIDE_BANDS; // that are tested for a change
constexpr int SPREAD = 4; // taps on each side of one in use
// Motions that are more alike than this are given no larger errors for it.
constexpr double DISTINCT = 1e-2;
constexpr double MUCH = 256; // times the information of the frames that are tested
constexpr double UNDERSTATED = 4;
constexpr double SIMPLER = 0.8; // a common motion is preferred if it explains this share

// The fit of the first `count` signals of a Gram matrix to its last, the error.
class projection
{
public:
    projection(const MatrixXcd& products, int count, double loading) : d_count(count)
    {
        MatrixXcd own = products.topLeftCorner(count, count);
        own.diagonal() = own.diagonal().array() * (1 + loading) + 1e-30;
        d_factors.compute(own);
        fitted = d_factors.solve(products.topRightCorner(count, 1));
        nats = products.topRightCorner(count, 1).col(0).dot(fitted).real();
    }

    // What one more of its signals would add.
    finding with(const MatrixXcd& products, int index, kind type) const
    {
        const VectorXcd shared = products.block(0, index, d_count, 1);
        const VectorXcd along = d_factors.solve(shared);
        const complex gradient =
            products(index, products.cols() - 1) - shared.dot(fitted);

        const double own =
            (1 + 1e-4) * products(index, index).real() - shared.dot(along).real() + 1e-30;
        finding found{ std::norm(gradient) / own, 0, type, 0, VectorXcd(d_count + 1) };
        const complex error =
            gradient / std::max(own, DISTINCT * products(index, index).real());
        found.error << -along * error, error;
        return found;
    }

    VectorXcd fitted;
    double nats;

private:
    int d_count;
    Eigen::LDLT<MatrixXcd> d_factors;
};

// Of the strongest peak, to an eighth of a sample.
double lag_of_peak(const spectrum& lags, int peak)
{
    double best = 0, found = peak;
    for (int eighth = -7; eighth <= 7; eighth += 2) {
        const double lag = peak + eighth / 16.0;
        complex sum = 0;
        for (int k = peak - 12; k <= peak + 12; k++)
            sum += complex(lags[bin_of(k)]) * std::sin(M_PI * (lag - k)) / (lag - k) *
                   std::pow(std::cos(M_PI * (lag - k) / 26), 2);
        if (std::norm(sum) > best)
            best = std::norm(sum), found = lag;
    }
    return found;
}

// Only the lags that are `watched` count, so the noise at all the others does not.
void test_bands(const spectrum& error,
                const std::array<bool, TAPS>& watched,
                const per_band<float>& fresh,
                const per_band<float>& old,
                bool doubted,
                innovation& result)
{
    thread_local spectrum lags(BINS), bins(BINS);
    inverse_fft(error, lags);
    std::fill(&lags[LATE_TAPS], &lags[bin_of(-EARLY_TAPS)], 0);
    for (int tap = 0; tap < TAPS; tap++)
        lags[bin_of(tap - EARLY_TAPS)] *= watched[tap] / float(BINS);
    forward_fft(lags, bins);
    // Each band that tx sounds holds this many of the watched lags' degrees of freedom.
    const double each = double(std::count(watched.begin(), watched.end(), true)) / BANDS;
    const auto freedom = [&](int first, int bands) {
        return std::max(each * std::count_if(&fresh[first],
                                             &fresh[first] + bands,
                                             [](float f) { return f > 0; }),
                        1.0);
    };
    // Where much is at stake, the noise is allowed to be understated, as it can be
    // at the edge of a loud station's burst. A real change shows again in the next
    // frames.
    const double all_old = std::accumulate(old.begin(), old.end(), 0.0),
                 all_fresh = std::accumulate(fresh.begin(), fresh.end(), 0.0);
    const double noise =
        doubted ? 1
                : 1 + (UNDERSTATED - 1) * all_old / (all_old + MUCH * all_fresh + 1e-300);
    const double count = freedom(0, BANDS);
    const double all = energy(bins.data(), BINS) / count / noise;
    const bool everywhere = excess_nats(all, count) > SIGNIFICANT;
    result.excess += everywhere ? (all - 1) * count : 0;
    // Taps that have changed have done so in every band, even where it does not show yet.
    const double everywhere_kept = everywhere ? share_kept(all, all_old, all_fresh) : 1;
    for (int first = 0; first < BANDS; first += WIDTH) {
        const auto sum = [=](auto& levels) {
            return std::accumulate(&levels[first], &levels[first] + WIDTH, 0.0);
        };
        const double expected = freedom(first, WIDTH);
        const double ratio =
            energy(&bins[first * BAND_BINS], WIDTH * BAND_BINS) / expected / noise;
        const bool changed = excess_nats(ratio, expected) > SIGNIFICANT;
        result.forgets |= changed || everywhere;
        for (int band = first; band < first + WIDTH && changed; band++)
            result.band_excess[band] =
                (ratio - 1) * expected * fresh[band] / (sum(fresh) + 1e-300);
        std::fill_n(&result.kept[first],
                    WIDTH,
                    std::min(changed ? share_kept(ratio, sum(old), sum(fresh)) : 1,
                             sum(fresh) > 0 ? everywhere_kept : 1));
    }
}
} // namespace

innovation test_innovation(const spectrum& gradient,
                           const spectrum& information,
                           const per_band<float>& fresh,
                           const per_band<float>& old,
                           const spectrum& response,
                           const VectorXcd& taps,
                           const std::vector<motion_view>& moving,
                           double gain_error,
                           double caution,
                           bool doubted)
{
    // An innovation holds the old belief's error as well as the new frames' noise.
    per_band<float> trust;
    for (int band = 0; band < BANDS; band++)
        trust[band] = old[band] / (old[band] + fresh[band] + 1e-30f) / caution;
    thread_local spectrum root(BINS), error(BINS), scratch(BINS), lags(BINS);
    each(BINS,
         [&trust,
          r = information.data(),
          g = gradient.data(),
          to_root = root.data(),
          to_error = error.data()](int i) {
             const float own =
                 std::sqrt(std::max(at(r, i).re, 0.0f) * trust[i / BAND_BINS]);
             put(to_root, i, { own, 0 });
             put(to_error, i, at(g, i) * (own / (at(r, i).re + 1e-30f)));
         });

    // The signals are the present motions, the two common ones, an echo and the error.
    const int count = moving.size();
    thread_local std::vector<spectrum> signals;
    signals.resize(std::max<size_t>(signals.size(), count + 3), spectrum(BINS));
    std::vector<motion_view> views = moving;
    views.insert(views.end(), { { kind::level, &response }, { kind::delay, &response } });
    std::vector<const sample*> columns;
    for (size_t k = 0; k < views.size(); k++) {
        multiply(signals[k], root, *views[k].response);
        if (views[k].type == kind::delay)
            differentiate(signals[k]);
        columns.push_back(signals[k].data());
    }
    columns.push_back(error.data());
    const MatrixXcd products = gram(columns);
    const projection present(products, count, 1e-4);

    innovation result;
    result.information = products(count, count).real();
    const double expected = count + gain_error * result.information;
    if (count > 0 && excess_nats(present.nats / expected, count) > SIGNIFICANT) {
        result.excess = present.nats - expected;
        result.strongest = {
            result.excess, 0, {}, 0, projection(products, count, DISTINCT).fitted
        };
    }
    scratch = error;
    for (int k = 0; k < count; k++)
        add_scaled(scratch, signals[k], -present.fitted[k]);

    thread_local spectrum matched(BINS);
    multiply(matched, scratch, root);
    inverse_fft(matched, lags);
    const double bar = SIGNIFICANT * (energy(root.data(), BINS) + 1e-30);
    std::array<bool, TAPS> watched{};
    int peak = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        const float power = std::norm(lags[bin_of(tap - EARLY_TAPS)]);
        if (power > std::norm(lags[bin_of(peak)]))
            peak = tap - EARLY_TAPS;
        if (power > bar || taps[tap] != 0.0)
            std::fill(&watched[std::max(tap - SPREAD, 0)],
                      &watched[std::min(tap + SPREAD, TAPS - 1)] + 1,
                      true);
    }
    test_bands(scratch, watched, fresh, old, doubted, result);

    finding best;
    if (std::norm(lags[bin_of(peak)]) > bar) {
        const double lag = lag_of_peak(lags, peak);
        fill_delay(matched, lag);
        multiply(matched, matched, root);
        columns.resize(count);
        columns.insert(columns.end(), { matched.data(), error.data() });
        best = present.with(gram(columns), count, kind::echo), best.lag = lag;
    }
    for (const int k : { count + 1, count }) {
        const kind type = views[k].type;
        const finding common = present.with(products, k, type);
        // Under a narrow tx an echo looks like a slide, and is the safer guess.
        const double rival =
            type == kind::level ? SIMPLER * best.nats : best.nats / SIMPLER;
        if (common.nats > std::max(SIGNIFICANT, rival) &&
            std::none_of(
                moving.begin(), moving.end(), [=](auto& m) { return m.type == type; }))
            best = common;
    }
    result.excess = std::max(result.excess, best.nats);
    if (best.nats > result.strongest.nats)
        result.strongest = best;
    return result;
}

} // namespace gr::fdsic::kernel
