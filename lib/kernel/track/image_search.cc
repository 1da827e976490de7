#include "kernel/track/image_search.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int BLOCK =
    8; // samples summed: the image may turn at a 16th of the sample rate
constexpr int LENGTH = FRAME;
constexpr double SIGNIFICANT = 30; // times the noise in a bin; chance gives about 10
} // namespace

std::optional<image_search::line>
image_search::add(const sample* residual, const sample* tx, int count, double bandwidth)
{
    const int blocks = std::min(count / BLOCK, LENGTH - d_filled);
    const auto [tx_energy, product_energy] =
        sums(blocks * BLOCK, [=, out = d_product.data()](int i) {
            const cx product = at(residual, i) * at(tx, i);
            put(out, i, product);
            return std::array{ at(tx, i).norm(), product.norm() };
        });
    d_tx_energy += tx_energy, d_energy += product_energy;
    each(blocks, [in = d_product.data(), out = &d_sums[d_filled]](int i) {
        cx sum{ 0, 0 };
#pragma GCC unroll 8
        for (int k = 0; k < BLOCK; k++)
            sum = sum + at(in, i * BLOCK + k);
        put(out, i, sum);
    });
    if ((d_filled += blocks) < LENGTH)
        return {};
    const auto found = conclude(bandwidth);
    restart();
    return found;
}

std::optional<image_search::line> image_search::conclude(double bandwidth)
{
    forward_fft(d_sums, d_bins);
    const auto peak =
        std::max_element(d_bins.begin(), d_bins.end(), [](sample a, sample b) {
            return std::norm(a) < std::norm(b);
        });
    const double ratio = std::norm(*peak) * bandwidth / d_energy;
    if (!(ratio > SIGNIFICANT))
        return {};
    double turn = std::remainder(2 * M_PI * (peak - d_bins.begin()) / BINS, 2 * M_PI);
    const double gain = std::abs(*peak) / d_tx_energy;
    for (int round = 0; round < 2; round++) { // by the phase between the two halves
        constexpr int HALF = LENGTH / 2;
        fill_phasor(d_product.data(), LENGTH, 1, turn);
        const sample early = correlation(d_sums.data(), d_product.data(), HALF),
                     late = correlation(&d_sums[HALF], &d_product[HALF], HALF);
        turn += std::arg(late * std::conj(early)) / HALF;
    }
    return line{ turn / BLOCK, std::sqrt(8 / ratio) / (LENGTH * BLOCK), gain };
}

} // namespace gr::fdsic::kernel
