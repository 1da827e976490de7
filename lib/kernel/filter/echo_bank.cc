#include "kernel/filter/echo_bank.h"

#include "kernel/spectra.h"
#include <stdexcept>

namespace gr::fdsic::kernel {

echo_bank::echo_bank(const echo_design& design)
    : input(design.input),
      d_scale(1 / std::sqrt(design.tx_power)),
      d_image{ design.image },
      d_rx_image(design.rx_image)
{
    if (design.taps.size() != 2 * TAPS || design.curves.size() != 2 * (ORDERS + 1) ||
        design.memory.size() != MEMORY_TERMS)
        throw std::invalid_argument("its echoes need 1280 taps, 16 weights in their "
                                    "curves and 8 in their memory");
    const auto all_finite = [](const std::vector<sample>& v) {
        return std::all_of(v.begin(), v.end(), [](sample s) { return is_usable(s); });
    };
    if (!all_finite(design.taps) || !all_finite(design.curves) ||
        !all_finite(design.memory) || !all_finite({ design.image, design.rx_image }) ||
        !std::isnormal(d_scale))
        throw std::invalid_argument("its values are not all finite");

    std::copy_n(&design.curves[0], ORDERS + 1, d_curve.whole.begin());
    std::copy_n(&design.curves[ORDERS + 1], ORDERS + 1, d_curve.half.begin());
    std::copy_n(&design.memory[0], MEMORY_TERMS, d_curve.memory.begin());
    const sample* taps = design.taps.data();
    for (spectrum* response : { &d_whole, &d_half }) {
        spectrum padded(BINS);
        for (int i = 0; i < TAPS; i++)
            padded[bin_of(i - EARLY_TAPS)] = *taps++ / float(BINS);
        forward_fft(padded, *response);
    }
}

void echo_bank::add_prediction(const sample* tx, int count, sample* out) const
{
    thread_local spectrum whole(BINS), half(BINS), sum(BINS), other(BINS);
    amplifier_input tile;
    const int span = count + TAPS;
    for (int first = 0; first < span; first += TILE) {
        tile.load(tx - LATE_TAPS, first, std::min(TILE, span - first), d_scale, d_image);
        tile.send(d_curve, &whole[first], &half[first]);
    }
    for (spectrum* phase : { &whole, &half })
        std::fill(phase->begin() + span, phase->end(), sample{});
    forward_fft(whole, sum), forward_fft(half, other);
    multiply(sum, sum, d_whole), add_product(sum, other, d_half, 1);
    inverse_fft(sum, whole);
    each(count, [=, y = &whole[LATE_TAPS], image = cx(d_rx_image)](int i) {
        put(out, i, at(out, i) + at(y, i) + image * at(y, i).conj());
    });
}

} // namespace gr::fdsic::kernel
