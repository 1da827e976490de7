#include "kernel/spectra.h"

namespace gr::fdsic::kernel {

void scale_bands(spectrum& bins, const per_band<float>& factors, complex common)
{
    each_pack(0, BINS, [x = bins.data(), f = factors.data(), c = sample(common)](int i) {
        (pack::at(x, i) * pack::all(c) * f[i / BAND_BINS]).put(x, i);
    });
}

void fill_delay(spectrum& out, complex samples, complex gain)
{
    const complex turn = -2 * M_PI / BINS * samples;
    fill_phasor(out.data(), BINS / 2, gain, turn);
    fill_phasor(
        &out[BINS / 2], BINS / 2, gain * std::exp(complex(0, M_PI) * samples), turn);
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
Eigen::MatrixXcd gram(const std::vector<const sample*>& signals)
{
    constexpr int BLOCK = 256;
    const int n = signals.size();
    Eigen::MatrixXcd total = Eigen::MatrixXcd::Zero(n, n);
    vectorised([&] {
        pack own[BLOCK / pack::SIZE], turned[BLOCK / pack::SIZE];
        for (int first = 0; first < BINS; first += BLOCK) {

            for (int i = 0; i < n; i++) {
                for (int p = 0; p < BLOCK / pack::SIZE; p++) {
                    own[p] = pack::at(signals[i], first + p * pack::SIZE);
                    turned[p] = own[p].times_j();
                }
                for (int k = i; k < n; k++) {
                    pack::floats re[4]{}, im[4]{};
                    for (int p = 0; p < BLOCK / pack::SIZE; p += 4) {
#pragma GCC unroll 4
                        for (int u = 0; u < 4; u++) {
                            const pack x =
                                pack::at(signals[k], first + (p + u) * pack::SIZE);
                            re[u] += own[p + u].v * x.v, im[u] += turned[p + u].v * x.v;
                        }
                    }
                    const auto sum = [](const pack::floats* parts) {
                        const auto v = (parts[0] + parts[1]) + (parts[2] + parts[3]);
                        return (v[0] + v[4] + (v[1] + v[5])) +
                               (v[2] + v[6] + (v[3] + v[7]));
                    };
                    total(i, k) += complex(sum(re), i == k ? 0 : sum(im));
                }
            }
        }
    });
    return total.selfadjointView<Eigen::Upper>();
}

} // namespace gr::fdsic::kernel
