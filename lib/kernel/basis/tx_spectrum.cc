#include "kernel/basis/tx_spectrum.h"

#include "kernel/band_levels.h"

namespace gr::fdsic::kernel {

namespace {
constexpr float OCCUPIED = 0.02; // of the loudest band; distortion stays below this
} // namespace

tx_spectrum::tx_spectrum(int inputs)
    : d_inputs(inputs),
      d_products(inputs * (inputs + 1) / 2, spectrum(BINS)),
      d_band_products(d_products.size())
{
}

void tx_spectrum::forget()
{
    ever_occupied = d_home = {}, d_frames = 0, has_hopped = false;
}

std::complex<double> tx_spectrum::band_product(int band, int a, int b) const
{
    return a >= b ? d_band_products[a * (a + 1) / 2 + b][band]
                  : std::conj(d_band_products[b * (b + 1) / 2 + a][band]);
}

void tx_spectrum::measure(transmitters& tx)
{
    std::fill(power.begin(), power.end(), 0);
    for (int a = 0, pair = 0; a < d_inputs; a++) {
        for (int b = 0; b <= a; b++, pair++) {
            const sample *first = tx[a]->novel().data(), *second = tx[b]->novel().data();
            const float share = std::sqrt(tx[a]->share() * tx[b]->share());
            sample *product = d_products[pair].data(),
                   *bands = d_band_products[pair].data();
            vectorised([=] {
                for (int band = 0; band < BANDS; band++) {
                    const auto [re, im] = loop_sums(BAND_BINS, [=](int k) {
                        const int i = band * BAND_BINS + k;
                        const cx value = at(first, i).conj() * at(second, i) * share;
                        put(product, i, value);
                        return std::array{ value.re, value.im };
                    });
                    bands[band] = { re, im };
                }
            });
        }
        each(BINS, [sum = power.data(), own = product(a, a).data()](int i) {
            sum[i] += at(own, i).re;
        });
    }
    const band_levels levels = summarise(power.data());
    band_power = levels.power, band_bins = levels.bins;

    const float loudest = *std::max_element(band_power.begin(), band_power.end());
    double total = 1e-30, at_home = 0, concentration = 1e-60;
    has_new_band = false;
    for (int band = 0; band < BANDS; band++) {
        occupied[band] = band_power[band] > OCCUPIED * loudest;
        has_new_band |= occupied[band] && !ever_occupied[band];
        total += band_power[band], at_home += d_home[band] * band_power[band];
        // A Gaussian signal's bins fluctuate so that half of them seem filled.
        concentration += std::pow(band_power[band], 2) /
                         std::min<double>(2 * band_bins[band], BAND_BINS);
    }
    reaches_edge =
        band_power[BANDS / 2 - 3] + band_power[BANDS / 2 + 2] > OCCUPIED / 2 * loudest;
    samples = tx[0]->count(), mean_power = total / BINS / samples;
    has_moved = at_home < total / 2;
    for (int band = 0; band < BANDS; band++) {
        // Lower than `occupied`, so that a band at the threshold is new only once.
        const bool near = band_power[band] > OCCUPIED / 3 * loudest;
        ever_occupied[band] |= near && has_new_band;
        d_home[band] = has_moved ? near : d_home[band];
    }
    has_moved &= d_frames > 0;
    has_hopped |= has_moved;
    bandwidth = std::min(total * total / concentration / BINS, 1.0);
    usual_bandwidth += (bandwidth - usual_bandwidth) / std::min(++d_frames, 8);
    d_frames = std::min(d_frames, 8);
}

} // namespace gr::fdsic::kernel
