#include "kernel/basis/amplifier.h"

namespace gr::fdsic::kernel {

namespace {
// Half of a Kaiser-windowed sinc, β = 3.5, that interpolates half a sample.
constexpr float INTERPOLATOR[] = { 0.6332f, -0.2022f, 0.1111f, -0.0693f,
                                   0.0446f, -0.0283f, 0.0172f, -0.0095f };

// Eight outputs at a time. What they read ahead, the next eight would read behind, so
// each load serves both.
void interpolate(const float* x, int count, float* half)
{
    constexpr int N = std::size(INTERPOLATOR);
    static_assert(sizeof(pack::floats) == N * sizeof(float));
    vectorised([=] {
        pack::floats behind{};
        for (int i = -N; i < count; i += N) {
            pack::floats sum{}, next{};
#pragma GCC unroll 8
            for (int k = 0; k < N; k++) {
                const pack::floats values = vector_width<256>::once(x + i + k + 1);
                sum += values * INTERPOLATOR[k], next += values * INTERPOLATOR[N - 1 - k];
            }
            sum += behind, behind = next;
            if (i >= 0)
                std::memcpy(half + i, &sum, sizeof sum);
        }
    });
}

// Bounded, so a peak that was never seen cannot explode; and odd powers of the amplitude
// count too, which real amplifiers need at low levels.
template <typename T>
T envelope(T power)
{
    return T(8.4 * 0.621) - T(8.4 * 2) / (std::sqrt(power) + 2);
}

// The coefficients of t^k in the polynomials p for which the signals x·p(t) of a Gaussian
// tx at unit power are orthonormal.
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

// Estrin's scheme: by Horner's, each step would wait for the last.
cx evaluate(const amplifier_curve::polynomial& p, float t)
{
    static_assert(ORDERS == 7);
    const auto pair = [&](int k) { return at(p.data(), k) + at(p.data(), k + 1) * t; };
    const float square = t * t;
    return (pair(0) + pair(2) * square) +
           (pair(4) + pair(6) * square) * (square * square);
}
} // namespace

std::array<double, ORDERS> orders_of(const std::function<double(double)>& gain)
{
    constexpr double STEP = 0.02;
    std::array<double, ORDERS> weights{};
    for (double a = STEP / 2; a < 6; a += STEP) {
        double term = gain(a) * 2 * a * a * a * std::exp(-a * a) * STEP;
        for (int power = 0; power <= ORDERS; power++, term *= envelope(a * a))
            for (int k = 0; k < ORDERS; k++)
                weights[k] += term * orthonormal_polynomials()[k + 1][power];
    }
    return weights;
}

amplifier_curve::amplifier_curve(const term_weights& weights) : linear(weights[0])
{
    const auto& orthonormal = orthonormal_polynomials();
    for (int power = 0; power <= ORDERS; power++) {
        complex on_sample = power == 0 ? weights[0] : 0, between = 0;
        for (int k = 0; k < ORDERS; k++) {
            on_sample += weights[WHOLE_TERM + k] * orthonormal[k + 1][power];
            between += weights[HALF_TERM + k] * orthonormal[k + 1][power];
        }
        whole[power] = sample(on_sample), half[power] = sample(between);
    }
    for (int k = 0; k < MEMORY_TERMS; k++)
        memory[k] = sample(weights[MEMORY_TERM + k]);
}

void amplifier_input::load(
    const sample* buffer, int first, int count, float scale, const iq_image& image)
{
    d_count = count;
    const auto store = [=, tx = buffer + first - REACH](int i, cx gain) {
        const cx unit = at(tx, i) * scale, x = unit + gain * unit.conj();
        d_x.set(i - REACH, x);
        d_t[i] = envelope(x.norm());
    };
    const complex gain = image.gain * image.phasor(first - REACH);
    if (image.turn == 0) {
        each(count + 2 * REACH, [=, g = cx(gain)](int i) { store(i, g); });
    } else {
        sample gains[TILE + 2 * REACH];
        fill_phasor(gains, count + 2 * REACH, gain, image.turn);
        each(count + 2 * REACH, [=, g = &gains[0]](int i) { store(i, at(g, i)); });
    }
    interpolate(d_x.re + REACH, count, d_half.re),
        interpolate(d_x.im + REACH, count, d_half.im);
    each(count, [this](int i) { d_half_t[i] = envelope(d_half[i].norm()); });
}

// use(k, carrier, factor) for each memory term at sample i: it is carrier·factor.
template <typename Use>
void amplifier_input::with_memory_terms(int i, Use use) const
{
    const float* t = d_t + REACH;
    use(0, d_x[i], t[i - 1] - t[i]), use(1, d_x[i], t[i + 1] - t[i]);
    use(2, d_x[i], t[i - 2] - t[i]), use(3, d_x[i], t[i + 2] - t[i]);
    use(4, d_x[i - 1], t[i - 1]), use(5, d_x[i - 1], t[i]);
    use(6, d_x[i + 1], t[i + 1]), use(7, d_x[i + 1], t[i]);
}

void amplifier_input::send(const amplifier_curve& curve,
                           sample* whole,
                           sample* half) const
{
    each(d_count, [=, p = curve.whole](int i) {
        put(whole, i, d_x[i] * evaluate(p, d_t[REACH + i]));
    });
    each(d_count, [=, p = curve.half](int i) {
        put(half, i, d_half[i] * evaluate(p, d_half_t[i]));
    });
    if (curve.memory == decltype(curve.memory){})
        return;
    each(d_count, [=, memory = curve.memory](int i) {
        cx sum = at(whole, i);
        with_memory_terms(i, [&](int k, cx carrier, float factor) {
            sum = sum + carrier * (at(memory.data(), k) * factor);
        });
        put(whole, i, sum);
    });
}

// The image goes through the amplifier, whose gain for a small signal beside x is
// p + |x|·p'/2. Without the second part it could not be told from the receiver's image.
void amplifier_input::add_image(const amplifier_curve& curve,
                                const float* window,
                                float factor,
                                sample* out) const
{
    amplifier_curve::polynomial p, slope{};
    for (int k = 0; k <= ORDERS; k++)
        p[k] = curve.whole[k] + curve.half[k];
    for (int k = 0; k < ORDERS; k++)
        slope[k] = p[k + 1] * float(k + 1);
    each(d_count, [=](int i) {
        const float t = d_t[REACH + i], a = std::sqrt(d_x[i].norm());
        const cx gain =
            evaluate(p, t) + evaluate(slope, t) * (8.4f * a / ((a + 2) * (a + 2)));
        put(out, i, at(out, i) + d_x[i].conj() * gain * (window[i] * factor));
    });
}

void amplifier_input::add_term(int term,
                               const float* window,
                               float factor,
                               sample* out) const
{
    const auto add = [&](auto value) {
        each(d_count,
             [=](int i) { put(out, i, at(out, i) + value(i) * (window[i] * factor)); });
    };
    if (term >= MEMORY_TERM) {
        std::array<float, MEMORY_TERMS> chosen{};
        chosen[term - MEMORY_TERM] = 1;
        return add([=](int i) {
            cx sum{ 0, 0 };
            with_memory_terms(i, [&](int k, cx carrier, float f) {
                sum = sum + carrier * (f * chosen[k]);
            });
            return sum;
        });
    }
    const bool half = term >= HALF_TERM;
    const auto& coefficients = orthonormal_polynomials()[half ? term - ORDERS : term];
    amplifier_curve::polynomial p;
    std::copy(coefficients.begin(), coefficients.end(), p.begin());
    if (half)
        add([=](int i) { return d_half[i] * evaluate(p, d_half_t[i]).re; });
    else
        add([=](int i) { return d_x[i] * evaluate(p, d_t[REACH + i]).re; });
}

} // namespace gr::fdsic::kernel
