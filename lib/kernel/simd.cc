#include "kernel/simd.h"

#include <algorithm>
#include <stdexcept>

// Scalable vectors cannot be kept in arrays; those processors have NEON too.
#define HWY_DISABLED_TARGETS                                                             \
    (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernel/simd.cc"
#include <hwy/foreach_target.h> // must precede highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::fdsic::kernel::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Add, hn::Mul, hn::MulAdd, hn::NegMulAdd, hn::Set, hn::Sub;

constexpr hn::CappedTag<float, 16> d;
using V = hn::Vec<decltype(d)>;
constexpr int LANES = hn::MaxLanes(d);
// Output vectors in flight: enough to hide the multiply-add latency, within the
// registers.
constexpr int GROUP = LANES == 16 || HWY_ARCH_ARM ? 8 : 4;

constexpr int MEMORY_SHIFT[] = { -1, 1, -2, 2 };

struct complex_v {
    V re, im;
};

HWY_INLINE complex_v zero() { return { hn::Zero(d), hn::Zero(d) }; }
HWY_INLINE complex_v splat(sample s) { return { Set(d, s.real()), Set(d, s.imag()) }; }
HWY_INLINE float total(V v) { return hn::GetLane(hn::SumOfLanes(d, v)); }

HWY_INLINE complex_v load(const planes& p, int i)
{
    return { hn::LoadU(d, p.re + i), hn::LoadU(d, p.im + i) };
}

// For values that are used twice: the compiler would repeat the unaligned load.
HWY_INLINE complex_v load_once(const float* re, const float* im)
{
    complex_v v{ hn::LoadU(d, re), hn::LoadU(d, im) };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("" : "+v"(v.re.raw), "+v"(v.im.raw));
#endif
    return v;
}

HWY_INLINE complex_v load(const sample* p)
{
    complex_v v;
    hn::LoadInterleaved2(d, reinterpret_cast<const float*>(p), v.re, v.im);
    return v;
}

HWY_INLINE void store(const complex_v& v, planes& p, int i)
{
    hn::Store(v.re, d, p.re + i);
    hn::Store(v.im, d, p.im + i);
}

HWY_INLINE complex_v times(const complex_v& a, const complex_v& b)
{
    return { NegMulAdd(a.im, b.im, Mul(a.re, b.re)),
             MulAdd(a.im, b.re, Mul(a.re, b.im)) };
}

// sum += a·b
HWY_INLINE void add_product(complex_v& sum, const complex_v& a, const complex_v& b)
{
    sum.re = NegMulAdd(a.im, b.im, MulAdd(a.re, b.re, sum.re));
    sum.im = MulAdd(a.im, b.re, MulAdd(a.re, b.im, sum.im));
}

// sum += a·conj(b)
HWY_INLINE void add_cross(complex_v& sum, const complex_v& a, const complex_v& b)
{
    sum.re = MulAdd(a.im, b.im, MulAdd(a.re, b.re, sum.re));
    sum.im = NegMulAdd(a.re, b.im, MulAdd(a.im, b.re, sum.im));
}

HWY_INLINE V add_power(V sum, const complex_v& a)
{
    return MulAdd(a.im, a.im, MulAdd(a.re, a.re, sum));
}

HWY_INLINE V envelope(const complex_v& x)
{
    const V power = MulAdd(x.im, x.im, Mul(x.re, x.re));
    return hn::Div(power, Add(power, Set(d, 4.0f)));
}

// Σ_k weights[k]·u^(k+1), by Horner's rule.
HWY_INLINE complex_v polynomial(const sample* weights, V u)
{
    complex_v sum = splat(weights[3]);
    for (int k = 2; k >= 0; k--) {
        const complex_v weight = splat(weights[k]);
        sum = { MulAdd(sum.re, u, weight.re), MulAdd(sum.im, u, weight.im) };
    }
    return { Mul(sum.re, u), Mul(sum.im, u) };
}

// exp(j·angle) for angles under 0.1.
HWY_INLINE complex_v small_rotation(V angle)
{
    const V square = Mul(angle, angle), one = Set(d, 1.0f);
    return { MulAdd(square, MulAdd(square, Set(d, 1.0f / 24), Set(d, -0.5f)), one),
             Mul(angle, MulAdd(square, Set(d, -1.0f / 6), one)) };
}

// How far beyond the tile a FIR reads, in whole vectors.
int reach(const fir& f)
{
    const int lag = std::max({ 0, -f.taps.front().lag, f.taps.back().lag });
    return (lag + LANES - 1) / LANES * LANES;
}

void interpolate_half(int beyond, workspace& w)
{
    for (int i = MARGIN - beyond; i < MARGIN + TILE + beyond; i += LANES) {
        complex_v sum = zero();
        for (int k = 0; k < 6; k++) {
            const complex_v a = load(w.x, i - k), b = load(w.x, i + k + 1);
            const V c = Set(d, HALF_SAMPLE[k]);
            sum = { MulAdd(c, Add(a.re, b.re), sum.re),
                    MulAdd(c, Add(a.im, b.im), sum.im) };
        }
        store(sum, w.half, i);
        hn::Store(envelope(sum), d, w.half_u + i);
    }
}

// The branch that a FIR takes alone and unweighted, as an unfolded filter's do; or else
// -1.
int only_branch(const fir& f)
{
    const int first = std::find(f.mix.begin(), f.mix.end(), sample(1)) - f.mix.begin();
    const bool alone =
        first < BRANCHES && !f.uses(0, first) && !f.uses(first + 1, BRANCHES - first - 1);
    return alone ? first : -1;
}

// One amplitude or memory branch: a real factor on x, or on x half a sample later.
void form_branch(int branch, int beyond, workspace& w)
{
    const bool half = branch >= HALF_AMPLITUDE && branch < MEMORY;
    const planes& carrier = half ? w.half : w.x;
    const float* u = half ? w.half_u : w.u;
    const auto form = [&](auto factor_at) HWY_ATTR {
        for (int i = MARGIN - beyond; i < MARGIN + TILE + beyond; i += LANES) {
            const V factor = factor_at(i, hn::Load(d, u + i));
            const complex_v v = load(carrier, i);
            store({ Mul(v.re, factor), Mul(v.im, factor) }, w.scratch, i);
        }
    };
    if (branch >= MEMORY) {
        const float* neighbour = u + MEMORY_SHIFT[branch - MEMORY];
        return form([=](int i, V own)
                        HWY_ATTR { return Sub(hn::LoadU(d, neighbour + i), own); });
    }
    const int power = branch - (half ? HALF_AMPLITUDE : AMPLITUDE) + 1;
    form([=](int, V own) HWY_ATTR {
        const V square = Mul(own, own);
        return power == 1   ? own
               : power == 2 ? square
                            : Mul(square, power == 3 ? own : square);
    });
}

void mix_branches(const fir& f, workspace& w)
{
    if (const int branch = only_branch(f); branch >= AMPLITUDE)
        return form_branch(branch, reach(f), w);
    const auto mix = f.mix; // a copy, which the stores below cannot alias
    const bool image = f.uses(IMAGE, 1), half = f.uses(HALF_AMPLITUDE, 4);
    const bool memory = f.uses(MEMORY, 4);
    const bool on_sample = f.uses(LINEAR, 1) || f.uses(AMPLITUDE, 4) || memory;
    const int beyond = reach(f);
    for (int i = MARGIN - beyond; i < MARGIN + TILE + beyond; i += LANES) {
        complex_v sum = zero();
        if (on_sample) {
            const V u = hn::Load(d, w.u + i);
            complex_v gain = polynomial(&mix[AMPLITUDE], u);
            const complex_v linear = splat(mix[LINEAR]);
            gain = { Add(gain.re, linear.re), Add(gain.im, linear.im) };
            if (memory) {
                for (int k = 0; k < 4; k++) {
                    const V step = Sub(hn::LoadU(d, w.u + i + MEMORY_SHIFT[k]), u);
                    const complex_v weight = splat(mix[MEMORY + k]);
                    gain = { MulAdd(weight.re, step, gain.re),
                             MulAdd(weight.im, step, gain.im) };
                }
            }
            sum = times(gain, load(w.x, i));
        }
        if (image)
            add_cross(sum, splat(mix[IMAGE]), load(w.x, i));
        if (half) {
            const V u = hn::Load(d, w.half_u + i);
            add_product(sum, polynomial(&mix[HALF_AMPLITUDE], u), load(w.half, i));
        }
        store(sum, w.scratch, i);
    }
}

// The first FIR of a tile starts the sum, and prefetches a cache line with each tap.
template <bool FIRST>
void convolve(const planes& in, const std::vector<tap>& taps, workspace& w)
{
    planes& out = w.prediction;
    const auto upcoming = w.upcoming;
    int fetched = 0;
    for (int i = MARGIN; i < MARGIN + TILE; i += GROUP * LANES) {
        complex_v sums[GROUP];
#pragma GCC unroll 8
        for (int g = 0; g < GROUP; g++)
            sums[g] = FIRST ? zero() : load(out, i + g * LANES);
        for (const tap& t : taps) {
            if (FIRST && upcoming[0] && fetched < TILE) {
                for (const sample* tile : upcoming)
                    hwy::Prefetch(tile + fetched);
                fetched += 64 / sizeof(sample);
            }
            const complex_v weight = splat(t.weight);
            const float* re = in.re + i - t.lag;
            const float* im = in.im + i - t.lag;
#pragma GCC unroll 8
            for (int g = 0; g < GROUP; g++) {
                add_product(sums[g], weight, load_once(re + g * LANES, im + g * LANES));
            }
        }
#pragma GCC unroll 8
        for (int g = 0; g < GROUP; g++)
            store(sums[g], out, i + g * LANES);
    }
}

void predict(const sample* tx,
             const tx_front& front,
             const std::vector<tap>& linear,
             const std::vector<fir>& nonlinear,
             bool onto,
             workspace& w)
{
    const V re_re = Set(d, front.scale * (1 + front.image.real()));
    const V im_im = Set(d, front.scale * (1 - front.image.real()));
    const V leak = Set(d, front.scale * front.image.imag());
    for (int i = 0; i < SPAN; i += LANES) {
        const complex_v raw = load(tx + i);
        const complex_v x{ MulAdd(raw.re, re_re, Mul(raw.im, leak)),
                           MulAdd(raw.im, im_im, Mul(raw.re, leak)) };
        store(x, w.x, i);
        hn::Store(envelope(x), d, w.u + i);
    }
    int half_reach = -1;
    for (const fir& f : nonlinear)
        if (f.uses(HALF_AMPLITUDE, 4))
            half_reach = std::max(half_reach, reach(f));
    if (half_reach >= 0)
        interpolate_half(half_reach, w);

    onto ? convolve<false>(w.x, linear, w) : convolve<true>(w.x, linear, w);
    for (const fir& f : nonlinear) {
        mix_branches(f, w);
        convolve<false>(w.scratch, f.taps, w);
    }
}

tile_sums compare(const sample* rx, sample dc, sample gain, float turn, workspace& w)
{
    const complex_v step = small_rotation(Set(d, turn * LANES)), offset = splat(dc);
    complex_v rotor =
        times(splat(gain), small_rotation(Mul(hn::Iota(d, 0), Set(d, turn))));
    V rx_energy = hn::Zero(d), ac_energy = rx_energy, predicted = rx_energy;
    V residual = rx_energy;
    complex_v cross = zero();
    for (int i = 0; i < TILE; i += LANES) {
        const complex_v y = times(rotor, load(w.prediction, MARGIN + i));
        const complex_v r = load(rx + i);
        const complex_v ac{ Sub(r.re, offset.re), Sub(r.im, offset.im) };
        const complex_v e{ Sub(ac.re, y.re), Sub(ac.im, y.im) };
        store(y, w.prediction, MARGIN + i);
        store(e, w.scratch, MARGIN + i);
        rx_energy = add_power(rx_energy, r);
        ac_energy = add_power(ac_energy, ac);
        predicted = add_power(predicted, y);
        residual = add_power(residual, e);
        add_cross(cross, e, y);
        rotor = times(rotor, step);
    }
    return { total(rx_energy),
             total(ac_energy),
             total(predicted),
             total(residual),
             { total(cross.re), total(cross.im) } };
}

void emit(sample correction, sample* out, workspace& w)
{
    const complex_v weight = splat(-correction);
    for (int i = 0; i < TILE; i += LANES) {
        complex_v e = load(w.scratch, MARGIN + i);
        add_product(e, weight, load(w.prediction, MARGIN + i));
        hn::StoreInterleaved2(e.re, e.im, d, reinterpret_cast<float*>(out + i));
    }
}

int target_bits() { return 32 * LANES; }

double multiply_adds(long rounds)
{
    constexpr int CHAINS = 12;
    volatile float unknown = 0.5f; // so that nothing is computed at compile time
    const V factor = Set(d, unknown);
    V chains[CHAINS];
    for (V& chain : chains)
        chain = Set(d, unknown);
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (V& chain : chains)
            chain = MulAdd(chain, factor, factor);
    }
    for (V& chain : chains)
        unknown = total(chain);
    return double(rounds) * CHAINS * LANES;
}

} // namespace gr::fdsic::kernel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::fdsic::kernel {

HWY_EXPORT(predict);
HWY_EXPORT(compare);
HWY_EXPORT(emit);
HWY_EXPORT(target_bits);
HWY_EXPORT(multiply_adds);

void predict(const sample* tx,
             const tx_front& front,
             const std::vector<tap>& linear,
             const std::vector<fir>& nonlinear,
             bool onto,
             workspace& w)
{
    HWY_DYNAMIC_DISPATCH(predict)(tx, front, linear, nonlinear, onto, w);
}

tile_sums compare(const sample* rx, sample dc, sample gain, float turn, workspace& w)
{
    return HWY_DYNAMIC_DISPATCH(compare)(rx, dc, gain, turn, w);
}

void emit(sample correction, sample* out, workspace& w)
{
    HWY_DYNAMIC_DISPATCH(emit)(correction, out, w);
}

// Highway's dispatch is a statement, which cannot stand at file scope.
int vector_bits = [] { return HWY_DYNAMIC_DISPATCH(target_bits)(); }();

double multiply_adds(long rounds) { return HWY_DYNAMIC_DISPATCH(multiply_adds)(rounds); }

namespace {
std::string target_name(int64_t target)
{
    return target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target);
}
} // namespace

std::vector<std::string> simd_targets()
{
    std::vector<std::string> names;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets())
        names.push_back(target_name(target));
    return names;
}

void use_simd_target(const std::string& name)
{
    const auto use = [](int64_t targets) {
        hwy::SetSupportedTargetsForTest(targets);
        vector_bits = HWY_DYNAMIC_DISPATCH(target_bits)();
    };
    use(0);
    if (name.empty())
        return;
    std::string choices;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        if (target_name(target) == name)
            return use(target);
        choices += " " + target_name(target);
    }
    throw std::invalid_argument("this processor has no " + name + "; it has" + choices);
}

} // namespace gr::fdsic::kernel
#endif
