#include "kernel/basis/amplifier.h"

namespace gr::fdsic::kernel {

namespace {
// The edge's response is a straight line between these bins. They are closest where the
// path and its alias may cancel each other.
constexpr std::array<int, EDGE_TERMS + 2> EDGE_NODES = { -EDGE_BINS, -128, -56,
                                                         -20,        0,    20,
                                                         56,         128,  EDGE_BINS };
using polynomial = std::array<sample, ORDERS + 1>;

// Bounded, so a peak that was never seen cannot explode; and odd powers of the amplitude
// count too, which real amplifiers need at low levels.
template <typename T>
T envelope(T power)
{
    return T(8.4 * 0.621) - T(8.4 * 2) / (std::sqrt(power) + 2);
}

// The value at i + 1/2.
cx between(const amplifier_input::signal& x, int i)
{
    cx sum{ 0, 0 };
#pragma GCC unroll 6
    for (int k = 0; k < 6; k++)
        sum = sum + (x[i - k] + x[i + k + 1]) * HALF_SAMPLE[k];
    return sum;
}

// Without the constant.
cx evaluate(const polynomial& p, float t)
{
    cx sum = at(p.data(), ORDERS);
#pragma GCC unroll 7
    for (int k = ORDERS - 1; k > 0; k--)
        sum = sum * t + at(p.data(), k);
    return sum * t;
}

} // namespace

const std::array<std::array<double, ORDERS + 1>, ORDERS + 1>& orthonormal_polynomials()
{
    static const auto table = [] {
        std::array<double, 2 * ORDERS + 1> moments{}; // of t, weighted by power
        constexpr double STEP = 0.005;
        for (double a = STEP / 2; a < 6; a += STEP) {
            double term = 2 * a * a * a * std::exp(-a * a) * STEP;
            for (double& moment : moments)
                moment += term, term *= envelope(a * a);
        }
        std::array<std::array<double, ORDERS + 1>, ORDERS + 1> p{};
        const auto inner = [&](int a, int b) {
            double sum = 0;
            for (int i = 0; i <= ORDERS; i++)
                for (int j = 0; j <= ORDERS; j++)
                    sum += p[a][i] * p[b][j] * moments[i + j];
            return sum;
        };
        for (int k = 0; k <= ORDERS; k++) { // Gram-Schmidt
            p[k][k] = 1;
            for (int lower = 0; lower < k; lower++) {
                const double along = inner(k, lower);
                for (int i = 0; i <= ORDERS; i++)
                    p[k][i] -= along * p[lower][i];
            }
            const double norm = std::sqrt(inner(k, k));
            for (double& coefficient : p[k])
                coefficient /= norm;
        }
        return p;
    }();
    return table;
}

void back_response(float sharp, const edge_weights& edge, spectrum& out)
{
    // Half a sample of delay, which rolls off to zero at the band's edge.
    static const spectrum delay = [] {
        spectrum bins(BINS);
        for (int i = 0; i < BINS; i++) {
            const int bin = i < BINS / 2 ? i : i - BINS;
            const double inside =
                std::min((BINS / 2.0 - std::abs(bin)) / EDGE_BINS * 1.5, 1.0);
            bins[i] = std::polar(std::sin(M_PI / 2 * inside), -M_PI * bin / BINS);
        }
        return bins;
    }();
    each(BINS, [=, bins = out.data(), in = delay.data()](int i) {
        put(bins, i, at(in, i) * sharp);
    });
    for (int node = 0; node <= EDGE_TERMS; node++) {
        const sample from = node > 0 ? edge[node - 1] : 0,
                     to = node < EDGE_TERMS ? edge[node] : 0;
        const int width = EDGE_NODES[node + 1] - EDGE_NODES[node];
        each(width,
             [bins = &out[BINS / 2 + EDGE_NODES[node]],
              first = cx(from),
              step = cx((to - from) / float(width))](int k) {
                 put(bins, k, at(bins, k) + first + step * float(k));
             });
    }
}

void amplifier_input::load(
    const sample* tx, float scale, sample image, const sample* turning, int count)
{
    d_count = count;
    for (int i = count; i < count + PAD; i++)
        d_x.set(i, { 0, 0 });
    const auto store = [=](int i, cx gain) {
        const cx unit = at(tx, i) * scale, x = unit + gain * unit.conj();
        d_x.set(i, x);
        d_t[PAD + i] = envelope(x.norm());
    };
    if (turning)
        each(count, [=](int i) { store(i, at(turning, i)); });
    else
        each(count, [=, gain = cx(image)](int i) { store(i, gain); });
}

void amplifier_input::send(const amplifier_weights& w,
                           const float* window,
                           sample* out,
                           sample* half)
{
    const float* t = d_t + PAD;
    const auto instant = [=, p = w.whole](int i) {
        return d_x[i] * (evaluate(p, t[i]) + at(p.data(), 0));
    };
    if (w.memory == decltype(w.memory){})
        each(d_count, [=](int i) { put(out, i, instant(i) * window[i]); });
    else
        each(d_count, [=, memory = w.memory](int i) {
            const auto m = [&](int k) { return at(memory.data(), k); };
            const cx gain = m(0) * (t[i - 1] - t[i]) + m(1) * (t[i + 1] - t[i]) +
                            m(2) * (t[i - 2] - t[i]) + m(3) * (t[i + 2] - t[i]);
            const cx sum = d_x[i] * gain + d_x[i - 1] * (m(4) * t[i - 1] + m(5) * t[i]) +
                           d_x[i + 1] * (m(6) * t[i + 1] + m(7) * t[i]);
            put(out, i, (instant(i) + sum) * window[i]);
        });
    if (half)
        each(d_count, [=, p = w.half](int i) {
            const cx x = between(d_x, i);
            put(half, i, x * evaluate(p, envelope(x.norm())) * window[i]);
        });
}

} // namespace gr::fdsic::kernel
