#include "kernel/sync/vector_loops.h"

#include "kernel/vectorised.h"

namespace gr::fdsic::kernel {

moments sum_moments(const sample* x, const sample* y, int count)
{
    return vectorised([=] {
        pack xx{}, yy{}, x_sum{}, y_sum{};
        split_product yx;
        pack_loop(count, [&](int i, int n) {
            const pack a = pack::at(x, i, n), b = pack::at(y, i, n);
            x_sum = x_sum + a, y_sum = y_sum + b;
            xx.v += a.v * a.v, yy.v += b.v * b.v;
            yx.add(b, a);
        });
        return moments{ double(count), xx.sum(),      yy.sum(),
                        x_sum.total(), y_sum.total(), yx.with_conj() };
    });
}

// Every value goes through the same multiply-adds, so the result does not depend on where
// a call begins or ends.
void real_fir(const sample* in, const fir_taps& taps, sample* out, int count)
{
    constexpr int VECTORS = 8; // of output, held in registers
    vectorised_by_width([&](auto width) {
        constexpr int LANES = width.LANES, RUN = VECTORS * LANES / 2;
        sample padded[RUN + FIR_TAPS], result[RUN];
        if (count < RUN)
            std::copy_n(in, count + FIR_TAPS - 1, padded);
        for (int next = 0; next < count; next += RUN) {
            const int first =
                std::max(std::min(next, count - RUN), 0); // the last overlaps
            const auto* from =
                reinterpret_cast<const float*>(count < RUN ? padded : in + first);
            auto* to = reinterpret_cast<float*>(count < RUN ? result : out + first);
            typename decltype(width)::floats sums[VECTORS]{};
            // Taps that lie a whole vector apart share their loads.
            for (int phase = 0; phase < LANES / 2; phase++) {
                constexpr int ROWS = (FIR_TAPS - 1) / (LANES / 2);
#pragma GCC unroll 64
                for (int v = 0; v < VECTORS + ROWS - 1; v++) {
                    const typename decltype(width)::floats x =
                        width.once(from + 2 * phase + v * LANES);
#pragma GCC unroll 8
                    for (int p = 0; p < VECTORS; p++)
                        if (v >= p && v - p < ROWS)
                            sums[p] += x * taps[phase + (v - p) * LANES / 2];
                }
            }
#pragma GCC unroll 8
            for (int p = 0; p < VECTORS; p++)
                width.at(to + p * LANES) =
                    sums[p] +
                    width.once(from + 2 * (FIR_TAPS - 1) + p * LANES) * taps.back();
        }
        if (count < RUN)
            std::copy_n(result, count, out);
    });
}

void complex_fir(const sample* in, const sample* taps, sample* out, int count)
{
    fir_taps real, imag;
    for (int k = 0; k < FIR_TAPS; k++)
        real[k] = taps[k].real(), imag[k] = taps[k].imag();
    std::vector<sample> quadrature(count);
    real_fir(in, real, out, count);
    real_fir(in, imag, quadrature.data(), count);
    add_rotated(quadrature.data(), { 0, 1 }, 0, out, count);
}

void add_rotated(const sample* in, sample gain, sample image, sample* out, int count)
{
    vectorised([=] {
        pack_loop(count, [=](int i, int n) {
            const pack x = pack::at(in, i, n);
            (pack::at(out, i, n) + x * pack::all(gain) + pack::all(image).times_conj(x))
                .put(out, i, n);
        });
    });
}

} // namespace gr::fdsic::kernel
