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
    constexpr int PACKS = 8, RUN = PACKS * pack::SIZE; // of output, held in registers
    if (count < RUN) {
        sample padded[RUN + FIR_TAPS], result[RUN];
        std::copy_n(in, count + FIR_TAPS - 1, padded);
        real_fir(padded, taps, result, RUN);
        return void(std::copy_n(result, count, out));
    }
    vectorised([=, weights = taps.data()] {
        for (int next = 0; next < count; next += RUN) {
            const int first = std::min(next, count - RUN); // the last overlaps
            pack sums[PACKS]{};
            for (int k = 0; k < FIR_TAPS; k++)
#pragma GCC unroll 8
                for (int p = 0; p < PACKS; p++)
                    sums[p].v += pack::at(in, first + k + p * pack::SIZE).v * weights[k];
#pragma GCC unroll 8
            for (int p = 0; p < PACKS; p++)
                sums[p].put(out, first + p * pack::SIZE);
        }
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
