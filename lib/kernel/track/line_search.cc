#include "kernel/track/line_search.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int REACH = BINS / 16; // bins: a tuning offset of 1/32 of the sample rate
constexpr double SLOW = 1;       // radians in the epoch, which the belief follows itself

struct line {
    double turn = 0, nats = 0;
};

// `product` is zero but for about `count` samples from `start`.
line strongest_line(const spectrum& product, int start, int count, double bandwidth)
{
    thread_local spectrum bins(BINS);
    forward_fft(product, bins);
    int peak = 0;
    for (int bin = -REACH; bin <= REACH; bin++)
        if (std::norm(bins[bin_of(bin)]) > std::norm(bins[bin_of(peak)]))
            peak = bin;
    // Under a narrow tx the product of any residual is narrow, so only tx's independent
    // samples count.
    const double nats = bandwidth * std::norm(bins[bin_of(peak)]) /
                        (energy(product.data(), BINS) + 1e-30);
    if (!(nats > CERTAIN))
        return {};

    // The phase between the two halves of the window refines it.
    const int half = count / 2;
    start = std::min(start, BINS - 2 * half);
    double turn = 2 * M_PI * peak / BINS;
    for (int round = 0; round < 2; round++) {
        fill_phasor(bins.data(), 2 * half, 1, turn);
        turn +=
            std::arg(complex(correlation(&product[start + half], &bins[half], half)) *
                     std::conj(complex(correlation(&product[start], &bins[0], half)))) /
            half;
    }
    return { turn, nats };
}
} // namespace

std::optional<double>
find_turning_image(const evidence& epoch, const spectrum& image, const spectrum& response)
{
    thread_local spectrum bins(BINS), product(BINS);
    std::fill(bins.begin(), bins.end(), 0);
    add_cross(bins, response, epoch.error, 1);
    inverse_fft(bins, product);
    each_pack(0, BINS, [y = product.data(), x = image.data()](int i) {
        pack::at(y, i).times_conj(pack::at(x, i)).put(y, i);
    });
    const auto first =
        std::find_if(image.begin(), image.end(), [](sample s) { return s != 0.0f; });
    const double turn =
        strongest_line(
            product, first - image.begin(), epoch.window.count, epoch.bandwidth)
            .turn;
    return std::abs(turn) * epoch.window.count > SLOW ? std::optional(turn)
                                                      : std::nullopt;
}

std::optional<double> find_carrier_offset(
    const sample* rx, const sample* tx, int count, double bandwidth, double known)
{
    spectrum product(BINS);
    each(count,
         [=, y = product.data()](int i) { put(y, i, at(rx, i) * at(tx, i).conj()); });
    const line found = strongest_line(product, 0, count, bandwidth);
    // A small angle across the window costs the line that angle squared over 12.
    const double offset = found.turn - known, angle = std::abs(offset) * count;
    return found.nats * std::min(angle * angle / 12, 1.0) > SIGNIFICANT
               ? std::optional(offset)
               : std::nullopt;
}

} // namespace gr::fdsic::kernel
