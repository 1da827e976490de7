#include "kernel/filter/fir_bank.h"

#include "kernel/vectorised.h"
#include <stdexcept>

namespace gr::fdsic::kernel {

namespace {
// The first branch of each kind, in the order of fdsic_core/filters/shape.py.
constexpr int LINEAR = 0, IMAGE = 1, AMPLITUDE = 2, HALF_AMPLITUDE = 6, MEMORY = 10;
constexpr int MEMORY_SHIFT[] = { -1, 1, -2, 2 };
// Half of the filter that interpolates half a sample.
constexpr float HALF_SAMPLE[] = { 0.629f, -0.1902f, 0.0933f, -0.0482f, 0.023f, -0.009f };

float envelope(cx x) { return x.norm() / (x.norm() + 4); }
} // namespace

// The signals around TILE samples of output.
class fir_bank::tile
{
public:
    void load(const sample* tx, int count, float scale, cx image)
    {
        each(count + 2 * MARGIN, [=, first = tx - MARGIN](int i) {
            const cx unit = at(first, i) * scale, x = unit + image * unit.conj();
            d_x.set(i - MARGIN, x), d_u[i] = envelope(x);
        });
        each(TILE + 2 * MAX_LAG, [this](int k) {
            const int i = k - MAX_LAG;
            cx half{ 0, 0 };
#pragma GCC unroll 6
            for (int n = 0; n < int(std::size(HALF_SAMPLE)); n++)
                half = half + (d_x[i - n] + d_x[i + n + 1]) * HALF_SAMPLE[n];
            d_half.set(i, half), d_half_u[MARGIN + i] = envelope(half);
        });
        each(TILE, [this](int i) { sum.set(i, { 0, 0 }); });
    }

    void add(const fir& f)
    {
        for (const term& branch : f.mix)
            &branch == &f.mix[0] ? mix_in<true>(branch) : mix_in<false>(branch);
        vectorised_by_width([&](auto width) { convolve(width, f.taps); });
    }

    split_array<TILE> sum;

private:
    template <bool FIRST>
    void mix_in(term branch)
    {
        const auto add = [=, weight = cx(branch.weight)](auto signal) {
            each(TILE + 2 * MAX_LAG, [=](int k) {
                const int i = k - MAX_LAG;
                const cx part = signal(i) * weight;
                d_mixed.set(i, FIRST ? part : d_mixed[i] + part);
            });
        };
        const int b = branch.index;
        if (b == LINEAR)
            return add([=](int i) { return d_x[i]; });
        if (b == IMAGE)
            return add([=](int i) { return d_x[i].conj(); });
        const bool half = b >= HALF_AMPLITUDE && b < MEMORY;
        const float* u = (half ? d_half_u : d_u) + MARGIN;
        if (b >= MEMORY)
            return add([=, other = u + MEMORY_SHIFT[b - MEMORY]](int i) {
                return d_x[i] * (other[i] - u[i]);
            });
        std::array<float, 4> power{}; // of u, from 1 to 4
        power[b - (half ? HALF_AMPLITUDE : AMPLITUDE)] = 1;
        add([=, &x = half ? d_half : d_x, p = power](int i) {
            return x[i] * (u[i] * (p[0] + u[i] * (p[1] + u[i] * (p[2] + u[i] * p[3]))));
        });
    }

    // Enough vectors of output are kept in registers to hide a multiply-add's latency.
    template <typename Width>
    void convolve(Width width, const std::vector<term>& taps)
    {
        constexpr int RUN = 4, LANES = Width::LANES;
        for (int first = 0; first < TILE; first += RUN * LANES) {
            typename Width::floats re[RUN]{}, im[RUN]{};
            for (const auto& [lag, weight] : taps) {
                const float wr = weight.real(), wi = weight.imag();
#pragma GCC unroll 4
                for (int p = 0; p < RUN; p++) {
                    const int i = MARGIN + first + p * LANES - lag;
                    const typename Width::floats x = width.once(d_mixed.re + i),
                                                 y = width.once(d_mixed.im + i);
                    re[p] = re[p] + x * wr - y * wi, im[p] = im[p] + x * wi + y * wr;
                }
            }
#pragma GCC unroll 4
            for (int p = 0; p < RUN; p++) {
                width.at(sum.re + first + p * LANES) += re[p];
                width.at(sum.im + first + p * LANES) += im[p];
            }
        }
    }

    split_array<TILE, MARGIN> d_x, d_half, d_mixed; // d_x is tx at unit power
    alignas(64) float d_u[TILE + 2 * MARGIN]{}, d_half_u[TILE + 2 * MARGIN]{};
};

fir_bank::fir_bank(const path_design& design)
    : input(design.input), d_scale(1 / std::sqrt(design.tx_power)), d_image(design.image)
{
    const size_t firs = design.mixes.size() / BRANCHES;
    if (design.mixes.size() != firs * BRANCHES || design.taps.size() != firs * LAGS)
        throw std::invalid_argument("each FIR needs 14 mixing weights and 65 taps");
    bool finite = is_usable(d_image) && std::isnormal(d_scale);
    const auto nonzero = [&](const sample* weights, int count, int first_index) {
        std::vector<term> terms;
        for (int i = 0; i < count; i++)
            if (finite &= is_usable(weights[i]); weights[i] != sample{})
                terms.push_back({ first_index + i, weights[i] });
        return terms;
    };
    for (size_t row = 0; row < firs; row++) {
        fir f{ nonzero(&design.mixes[row * BRANCHES], BRANCHES, 0),
               nonzero(&design.taps[row * LAGS], LAGS, -MAX_LAG) };
        if (!f.mix.empty() && !f.taps.empty())
            d_firs.push_back(std::move(f));
    }
    if (!finite)
        throw std::invalid_argument("its values are not all finite");
}

void fir_bank::add_prediction(const sample* tx, int count, sample* out) const
{
    tile signals;
    for (int first = 0; first < count; first += TILE) {
        const int length = std::min(TILE, count - first);
        signals.load(tx + first, length, d_scale, d_image);
        for (const fir& f : d_firs)
            signals.add(f);
        each(length, [&sum = signals.sum, to = out + first](int i) {
            put(to, i, at(to, i) + sum[i]);
        });
    }
}

int fir_bank::taps() const
{
    size_t count = 0;
    for (const fir& f : d_firs)
        count += f.taps.size();
    return count;
}

} // namespace gr::fdsic::kernel
