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

template <int VECTORS>
HWY_INLINE int
fir_vectors(const float* in, const float* taps, int length, float* out, int n, int end)
{
    for (; n + VECTORS * LANES <= end; n += VECTORS * LANES) {
        V sums[VECTORS];
        for (V& sum : sums)
            sum = hn::Zero(d);
        for (int k = 0; k < length; k++) {
            const V tap = hn::Set(d, taps[k]);
            for (int v = 0; v < VECTORS; v++)
                sums[v] = MulAdd(tap, hn::LoadU(d, in + n + 2 * k + v * LANES), sums[v]);
        }
        for (int v = 0; v < VECTORS; v++)
            hn::StoreU(sums[v], d, out + n + v * LANES);
    }
    return n;
}

// Every value goes through the same multiply-adds, so the result does not depend on where
// a call begins or ends.
void real_fir(const sample* samples, const float* taps, int length, sample* to, int count)
{
    const auto* in = reinterpret_cast<const float*>(samples);
    auto* out = reinterpret_cast<float*>(to);
    int n = fir_vectors<8>(in, taps, length, out, 0, 2 * count);
    n = fir_vectors<1>(in, taps, length, out, n, 2 * count);
    if (n == 2 * count)
        return;
    std::vector<float> rest(in + n, in + 2 * (count + length - 1));
    rest.resize(LANES + 2 * length);
    float last[LANES];
    fir_vectors<1>(rest.data(), taps, length, last, 0, LANES);
    std::copy_n(last, 2 * count - n, out + n);
}

} // namespace
} // namespace gr::fdsic::kernel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::fdsic::kernel {

HWY_EXPORT(sum_moments);
HWY_EXPORT(real_fir);

moments sum_moments(const sample* x, const sample* y, int count)
{
    return HWY_DYNAMIC_DISPATCH(sum_moments)(x, y, count);
}

void real_fir(const sample* in, const float* taps, int length, sample* out, int count)
{
    HWY_DYNAMIC_DISPATCH(real_fir)(in, taps, length, out, count);
}

} // namespace gr::fdsic::kernel
#endif
