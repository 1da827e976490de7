#include "kernel/sync/vector_loops.h"

#include <algorithm>

// Scalable vectors cannot be kept in arrays; those processors have NEON too.
#define HWY_DISABLED_TARGETS                                                             \
    (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernel/sync/vector_loops.cc"
#include <hwy/foreach_target.h> // must precede highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::fdsic::kernel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Add, hn::MulAdd, hn::NegMulAdd;

constexpr hn::CappedTag<float, 16> d;
using V = hn::Vec<decltype(d)>;
constexpr int LANES = hn::MaxLanes(d);

HWY_INLINE double total(V v) { return hn::GetLane(hn::SumOfLanes(d, v)); }

moments sum_moments(const sample* x, const sample* y, int count)
{
    V xr = hn::Zero(d), xi = xr, yr = xr, yi = xr, xx = xr, yy = xr, cr = xr, ci = xr;
    const auto add = [&](const sample* from_x, const sample* from_y) HWY_ATTR {
        V a, b, p, q;
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(from_x), a, b);
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(from_y), p, q);
        xr = Add(xr, a), xi = Add(xi, b), yr = Add(yr, p), yi = Add(yi, q);
        xx = MulAdd(b, b, MulAdd(a, a, xx));
        yy = MulAdd(q, q, MulAdd(p, p, yy));
        cr = MulAdd(q, b, MulAdd(p, a, cr));
        ci = NegMulAdd(p, b, MulAdd(q, a, ci));
    };
    int n = 0;
    for (; n + LANES <= count; n += LANES)
        add(x + n, y + n);
    if (n < count) {
        sample last_x[LANES], last_y[LANES];
        for (int i = 0; n + i < count; i++)
            last_x[i] = x[n + i], last_y[i] = y[n + i];
        add(last_x, last_y);
    }
    return { double(count),
             total(xx),
             total(yy),
             { total(xr), total(xi) },
             { total(yr), total(yi) },
             { total(cr), total(ci) } };
}

constexpr int VECTORS = 8; // of output, in flight

// Taps that are a whole vector apart read the same vectors, so each load serves several.
HWY_INLINE int fir_vectors(const float* in, const float* taps, float* out, int n, int end)
{
    constexpr int APART = std::max(LANES / 2, 1), SKIP = 2 * APART / LANES;
    constexpr int SHARING = LANES == 16 ? 8 : 4, LAST = FIR_TAPS - 1;
    for (; n + VECTORS * LANES <= end; n += VECTORS * LANES) {
        V sums[VECTORS];
        for (int v = 0; v < VECTORS; v++)
            sums[v] = hn::Mul(hn::Set(d, taps[LAST]),
                              hn::LoadU(d, in + n + 2 * LAST + v * LANES));
        for (int group = 0; group < LAST; group += SHARING * APART) {
            for (int k = group; k < group + APART; k++) {
                V weights[SHARING];
                for (int j = 0; j < SHARING; j++)
                    weights[j] = hn::Set(d, taps[k + j * APART]);
#pragma GCC unroll 16
                for (int m = 0; m < VECTORS + (SHARING - 1) * SKIP; m++) {
                    const V values = hn::LoadU(d, in + n + 2 * k + m * LANES);
#pragma GCC unroll 8
                    for (int j = 0; j < SHARING; j++)
                        if (const int v = m - j * SKIP; v >= 0 && v < VECTORS)
                            sums[v] = MulAdd(weights[j], values, sums[v]);
                }
            }
        }
        for (int v = 0; v < VECTORS; v++)
            hn::StoreU(sums[v], d, out + n + v * LANES);
    }
    return n;
}

// Every value goes through the same multiply-adds, so the result does not depend on where
// a call begins or ends.
void real_fir(const sample* samples, const fir_taps& taps, sample* to, int count)
{
    const auto* in = reinterpret_cast<const float*>(samples);
    auto* out = reinterpret_cast<float*>(to);
    constexpr int BLOCK = VECTORS * LANES;
    const int end = 2 * count;
    if (end >= BLOCK) { // the last block overlaps the one before
        if (fir_vectors(in, taps.data(), out, 0, end) < end)
            fir_vectors(in, taps.data(), out, end - BLOCK, end);
        return;
    }
    float padded[BLOCK + 2 * FIR_TAPS] = {}, result[BLOCK];
    std::copy_n(in, end + 2 * (FIR_TAPS - 1), padded);
    fir_vectors(padded, taps.data(), result, 0, BLOCK);
    std::copy_n(result, end, out);
}

void multiply(
    const sample* a, const sample* b, bool conjugate, float scale, sample* out, int count)
{
    const V real_scale = hn::Set(d, scale),
            imag_scale = hn::Set(d, conjugate ? -scale : scale);
    for (int n = 0; n < count; n += LANES) {
        V p, q, r, s;
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(a + n), p, q);
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(b + n), r, s);
        r = hn::Mul(r, real_scale), s = hn::Mul(s, imag_scale);
        hn::StoreInterleaved2(NegMulAdd(q, s, hn::Mul(p, r)),
                              MulAdd(q, r, hn::Mul(p, s)),
                              d,
                              reinterpret_cast<float*>(out + n));
    }
}

void add_rotated(const sample* in, sample gain, sample image, sample* out, int count)
{
    const V a = hn::Set(d, gain.real() + image.real()),
            b = hn::Set(d, image.imag() - gain.imag());
    const V c = hn::Set(d, gain.imag() + image.imag()),
            e = hn::Set(d, gain.real() - image.real());
    const auto add = [&](const sample* from, sample* to) HWY_ATTR {
        V x, y, p, q;
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(from), x, y);
        hn::LoadInterleaved2(d, reinterpret_cast<const float*>(to), p, q);
        hn::StoreInterleaved2(MulAdd(b, y, MulAdd(a, x, p)),
                              MulAdd(e, y, MulAdd(c, x, q)),
                              d,
                              reinterpret_cast<float*>(to));
    };
    int n = 0;
    for (; n + LANES <= count; n += LANES)
        add(in + n, out + n);
    if (n < count) {
        sample from[LANES], to[LANES];
        std::copy(in + n, in + count, from);
        std::copy(out + n, out + count, to);
        add(from, to);
        std::copy_n(to, count - n, out + n);
    }
}

} // namespace
} // namespace gr::fdsic::kernel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::fdsic::kernel {

HWY_EXPORT(sum_moments);
HWY_EXPORT(real_fir);
HWY_EXPORT(multiply);
HWY_EXPORT(add_rotated);

void add_rotated(const sample* in, sample gain, sample image, sample* out, int count)
{
    HWY_DYNAMIC_DISPATCH(add_rotated)(in, gain, image, out, count);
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

moments sum_moments(const sample* x, const sample* y, int count)
{
    return HWY_DYNAMIC_DISPATCH(sum_moments)(x, y, count);
}

void real_fir(const sample* in, const fir_taps& taps, sample* out, int count)
{
    HWY_DYNAMIC_DISPATCH(real_fir)(in, taps, out, count);
}

void multiply(
    const sample* a, const sample* b, bool conjugate, float scale, sample* out, int count)
{
    HWY_DYNAMIC_DISPATCH(multiply)(a, b, conjugate, scale, out, count);
}

} // namespace gr::fdsic::kernel
#endif
