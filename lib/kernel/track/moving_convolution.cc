#include "kernel/track/moving_convolution.h"

namespace gr::fdsic::kernel {

void moving_convolution::add(const spectrum& input,
                             const spectrum& response,
                             const spectrum* slope)
{
    d_has_slope = slope;
    const sample *s = input.data(), *h = response.data(), *v = slope ? slope->data() : h;
    const auto accumulate = [=, sum = d_bins.data(), &slopes = d_slope_bins](auto onto) {
        if (!slope)
            return each(
                BINS, [=](int i) { put(sum, i, onto(at(sum, i), at(s, i) * at(h, i))); });
        each(BINS, [=, &slopes](int i) {
            put(sum, i, onto(at(sum, i), at(s, i) * at(h, i)));
            slopes.set(i, onto(slopes[i], at(s, i) * at(v, i)));
        });
    };
    if (d_added++ == 0)
        accumulate([](cx, cx term) { return term; });
    else
        accumulate([](cx sum, cx term) { return sum + term; });
}

sample* moving_convolution::finish(int count, float later, bool gentle)
{
    d_added = 0;
    gentle &= d_frame == FRAME;
    if (d_has_slope && gentle)
        add_ramp(later);
    inverse_fft(d_bins, d_values);
    sample* y = &d_values[BEFORE];
    if (!d_has_slope || gentle)
        return y;
    each(BINS, [this, bins = d_bins.data()](int i) { put(bins, i, d_slope_bins[i]); });
    inverse_fft(d_bins, d_slopes);
    each(count, [=, slope = &d_slopes[BEFORE], step = 1.0f / d_frame](int i) {
        put(y, i, at(y, i) + at(slope, i) * ((i + 0.5f) * step - 0.5f + later));
    });
    return y;
}

// Within the frame a ramp is nearly a sum of a few sines, and each only shifts a
// spectrum.
void moving_convolution::add_ramp(float later)
{
    static_assert(4 * FRAME == 3 * BINS,
                  "the sines are a least-squares fit for this share");
    constexpr float SINES[HARMONICS] = { 0.384379, -0.139769, 0.049522 };
    constexpr double MIDDLE = BEFORE + (FRAME - 1) / 2.0;
    std::array<cx, HARMONICS> weights;
    for (int k = 1; k <= HARMONICS; k++) {
        weights[k - 1] = std::polar(1.0, -2 * M_PI * k * MIDDLE / BINS - M_PI / 2) *
                         (SINES[k - 1] / 2.0);
        d_slope_bins.set(-k, d_slope_bins[BINS - k]);
        d_slope_bins.set(BINS + k - 1, d_slope_bins[k - 1]);
    }
    each(BINS, [=, bins = d_bins.data(), &v = d_slope_bins](int i) {
        cx sum = at(bins, i) + v[i] * later;
#pragma GCC unroll 3
        for (int k = 1; k <= HARMONICS; k++) {
            const cx below = v[i - k], above = v[i + k], odd = below - above;
            sum = sum + (below + above) * weights[k - 1].re +
                  cx{ -odd.im, odd.re } * weights[k - 1].im;
        }
        put(bins, i, sum);
    });
}

} // namespace gr::fdsic::kernel
