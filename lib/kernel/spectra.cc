#include "kernel/spectra.h"

namespace gr::fdsic::kernel {

void scale_bands(spectrum& bins,
                 const per_band<float>& factors,
                 complex common,
                 bin_range r)
{
    each_pack(
        r.first, r.end, [x = bins.data(), f = factors.data(), c = sample(common)](int i) {
            (pack::at(x, i) * pack::all(c) * f[i / BAND_BINS]).put(x, i);
        });
}

void fill_delay(spectrum& out, complex samples, complex gain, double reach)
{
    constexpr double STEP = 2 * M_PI / BINS;
    const int edge = std::min<int>(std::lround(reach / STEP), BINS / 2);
    const auto fill = [&](int first, int end, complex slope) {
        const complex logarithm(samples.imag() * std::clamp(first, -edge, edge),
                                -samples.real() * first);
        if (first < end)
            fill_phasor(&out[bin_of(first)],
                        end - first,
                        gain * std::exp(STEP * logarithm),
                        -STEP * slope);
    };
    fill(-BINS / 2, -edge, samples.real()), fill(-edge, 0, samples);
    fill(0, edge, samples), fill(edge, BINS / 2, samples.real());
}

void differentiate(spectrum& bins)
{
    each(BINS, [x = bins.data()](int i) {
        put(x, i, at(x, i) * cx{ 0, -radians_of(i) });
    });
}

void to_response(const Eigen::VectorXcd& taps, int first_lag, spectrum& out)
{
    spectrum padded(BINS);
    for (int i = 0; i < taps.size(); i++)
        padded[bin_of(first_lag + i)] = sample(taps[i]);
    forward_fft(padded, out);
}

void project_out(const spectrum& direction, const std::vector<sample*>& signals)
{
    vectorised([&] {
        for (int first = 0; first < BINS; first += BAND_BINS) {
            const auto along = [&, d = direction.data()](const sample* x) {
                pack sum{};
                for (int i = first; i < first + BAND_BINS; i += pack::SIZE)
                    sum = sum + pack::at(x, i).times_conj(pack::at(d, i));
                return sum.total();
            };
            const float own = along(direction.data()).real();
            for (size_t k = 0; own > 1e-20f && k < signals.size(); k++) {
                const pack share =
                    pack::all(along(signals[k]) * ((1 - 1 / std::sqrt(1 + own)) / own));
                for (int i = first; i < first + BAND_BINS; i += pack::SIZE)
                    (pack::at(signals[k], i) - pack::at(direction.data(), i) * share)
                        .put(signals[k], i);
            }
        }
    });
}

// Block by block, so that the signals stay in the cache and the totals keep their digits.
// Each step takes two signals against two, so that it is not held up by its loads.
Eigen::MatrixXcd gram(const std::vector<const sample*>& signals)
{
    constexpr int BLOCK = 512;
    const int n = signals.size();
    Eigen::MatrixXcd total = Eigen::MatrixXcd::Zero(n + 1, n + 1);
    const auto add = [&](int first, int i, int k) {
        const sample *a = signals[i], *b = signals[std::min(i + 1, n - 1)],
                     *c = signals[k], *d = signals[std::min(k + 1, n - 1)];
        split_product ca, da, cb, db;
        for (int bin = first; bin < first + BLOCK; bin += pack::SIZE) {
            const pack x = pack::at(a, bin), y = pack::at(b, bin), u = pack::at(c, bin),
                       v = pack::at(d, bin);
            ca.add(u, x), da.add(v, x), cb.add(u, y), db.add(v, y);
        }
        total(i, k) += ca.with_conj(), total(i, k + 1) += da.with_conj();
        total(i + 1, k) += cb.with_conj(), total(i + 1, k + 1) += db.with_conj();
    };
    vectorised([&] {
        for (int first = 0; first < BINS; first += BLOCK)
            for (int i = 0; i < n; i += 2)
                for (int k = i; k < n; k += 2)
                    add(first, i, k);
    });
    total.diagonal().imag().setZero();
    return total.topLeftCorner(n, n).selfadjointView<Eigen::Upper>();
}

} // namespace gr::fdsic::kernel
