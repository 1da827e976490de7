// Plain loops that the compiler vectorises, for the instruction set chosen at run time.
#pragma once

#include "kernel/simd.h"
#include <algorithm>
#include <cstdint>
#include <cstring>

namespace gr::fdsic::kernel {

// Compilers do not vectorise std::complex reliably.
template <typename T>
struct parts {
    T re, im;

    parts() = default;
    parts(T real, T imaginary) : re(real), im(imaginary) {}
    template <typename U>
    parts(std::complex<U> z) : re(z.real()), im(z.imag())
    {
    }
    parts operator+(parts b) const { return { re + b.re, im + b.im }; }
    parts operator-(parts b) const { return { re - b.re, im - b.im }; }
    parts operator*(T b) const { return { re * b, im * b }; }
    parts operator*(parts b) const
    {
        return { re * b.re - im * b.im, re * b.im + im * b.re };
    }
    parts conj() const { return { re, -im }; }
    T norm() const { return re * re + im * im; }
};
using cx = parts<float>;

inline cx at(const sample* p, int i)
{
    const auto* f = reinterpret_cast<const float*>(p);
    return { f[2 * i], f[2 * i + 1] };
}

inline void put(sample* p, int i, cx value)
{
    auto* f = reinterpret_cast<float*>(p);
    f[2 * i] = value.re, f[2 * i + 1] = value.im;
}

// N complex numbers with their real and imaginary parts apart, and PAD zeros at each end.
// Never return one by value: GCC 14 does not align the temporary.
template <int N, int PAD = 0, typename T = float>
struct split_array {
    alignas(64) T re[N + 2 * PAD]{};
    alignas(64) T im[N + 2 * PAD]{};

    parts<T> operator[](int i) const { return { re[PAD + i], im[PAD + i] }; }
    void set(int i, parts<T> value) { re[PAD + i] = value.re, im[PAD + i] = value.im; }
};

// Four complex numbers as they lie in memory. Products of spectra are quicker in this
// form than with their parts taken apart and put together again.
struct pack {
    static constexpr int SIZE = 4;
    using floats [[gnu::vector_size(32)]] = float;
    floats v;

    static pack all(sample z)
    {
        // As one 64-bit value. GCC would put eight floats together again in each step of
        // a loop.
        using words [[gnu::vector_size(32)]] = uint64_t;
        uint64_t word;
        std::memcpy(&word, &z, sizeof word);
        return { reinterpret_cast<floats>(words{} + word) };
    }
    // With fewer than SIZE numbers, the rest are zero.
    static pack at(const sample* p, int i, int count = SIZE)
    {
        pack loaded{};
        std::memcpy(&loaded.v, p + i, count * sizeof(sample));
        return loaded;
    }
    void put(sample* p, int i, int count = SIZE) const
    {
        std::memcpy(static_cast<void*>(p + i), &v, count * sizeof(sample));
    }
    pack first(int count) const
    {
        return at(reinterpret_cast<const sample*>(&v), 0, count);
    }

    pack operator+(const pack& b) const { return { v + b.v }; }
    pack operator-(const pack& b) const { return { v - b.v }; }
    pack operator*(float b) const { return { v * b }; }
    pack operator*(const pack& b) const { return { v * b.re() + swapped() * b.im() }; }
    pack times_conj(const pack& b) const { return { v * b.re() - swapped() * b.im() }; }
    pack times_j() const { return { swapped() * SIGNS }; }

    // Each number's power, twice over.
    floats norms() const { return v * v + swapped() * swapped(); }

    sample total() const
    {
        return { v[0] + v[4] + (v[2] + v[6]), v[1] + v[5] + (v[3] + v[7]) };
    }
    float sum() const { return total().real() + total().imag(); }

    floats swapped() const
    {
        return floats{ v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6] };
    }

private:
    static constexpr floats SIGNS{ -1, 1, -1, 1, -1, 1, -1, 1 };
    floats re() const { return floats{ v[0], v[0], v[2], v[2], v[4], v[4], v[6], v[6] }; }
    floats im() const
    {
        return floats{ v[1], v[1], v[3], v[3], v[5], v[5], v[7], v[7] } * SIGNS;
    }
};

// A sum of products a·b or a·conj(b). The signs are left to the end, so each costs two
// multiply-adds.
struct split_product {
    pack alike{}, unlike{};

    void add(const pack& a, const pack& b)
    {
        alike.v += a.v * b.v, unlike.v += a.swapped() * b.v;
    }
    sample plain() const { return { difference(alike), unlike.sum() }; }
    sample with_conj() const { return { alike.sum(), difference(unlike) }; }

private:
    static float difference(const pack& p) { return p.total().real() - p.total().imag(); }
};

namespace dispatch {
#if defined(__x86_64__)
template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512dq,avx512vl,avx512bw")]] auto
avx512(Body body)
{
    return body();
}

template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma")]] auto avx2(Body body)
{
    return body();
}
#endif

template <typename Body>
[[gnu::flatten]] auto baseline(Body body)
{
    return body();
}
} // namespace dispatch

// Runs `body`, compiled for each instruction set. Capture by value what a loop reads.
template <typename Body>
auto vectorised(Body body)
{
#if defined(__x86_64__)
    if (vector_bits >= 256)
        return vector_bits == 512 ? dispatch::avx512(body) : dispatch::avx2(body);
#endif
    return dispatch::baseline(body);
}

// For loops that are written in whole vectors of floats.
template <int BITS>
struct vector_width {
    static constexpr int LANES = BITS / 32;
    typedef float floats __attribute__((vector_size(BITS / 8)));
    typedef float in_memory __attribute__((vector_size(BITS / 8), aligned(4), may_alias));

    static in_memory& at(float* p) { return *reinterpret_cast<in_memory*>(p); }
    // For a value that is used twice: the compiler would repeat an unaligned load.
    static const volatile in_memory& once(const float* p)
    {
        return *reinterpret_cast<const volatile in_memory*>(p);
    }
};

// Like vectorised(), but `body` takes the vector_width of its instruction set.
template <typename Body>
auto vectorised_by_width(Body body)
{
#if defined(__x86_64__)
    if (vector_bits == 512)
        return dispatch::avx512([=] { return body(vector_width<512>()); });
    if (vector_bits == 256)
        return dispatch::avx2([=] { return body(vector_width<256>()); });
#endif
    return dispatch::baseline([=] { return body(vector_width<128>()); });
}

// step(i) for each i below `count`. No step may read what another writes.
template <typename Step>
void loop(int count, Step step)
{
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int i = 0; i < count; i++)
        step(i);
}

template <typename Step>
void each(int count, Step step)
{
    vectorised([=] { loop(count, step); });
}

// step(i) for the first index of each pack from `first` to `end`.
template <typename Step>
void each_pack(int first, int end, Step step)
{
    vectorised([=] {
        for (int i = first; i < end; i += pack::SIZE)
            step(i);
    });
}

// step(i, n) for each pack of `count` numbers, of which only the last has n < SIZE.
template <typename Step>
void pack_loop(int count, Step step)
{
    const int whole = count / pack::SIZE * pack::SIZE;
#pragma GCC unroll 2
    for (int i = 0; i < whole; i += pack::SIZE)
        step(i, pack::SIZE);
    if (whole < count)
        step(whole, count - whole);
}

// The sums over i of the numbers in the array that term(i) returns.
template <typename Term>
auto loop_sums(int count, Term term)
{
    decltype(term(0)) total{};
    constexpr size_t N = std::tuple_size_v<decltype(total)>;
    static_assert(N <= 6);
    typename decltype(total)::value_type a = 0, b = 0, c = 0, d = 0, e = 0, f = 0;
    const auto add = [&](int i) {
        const auto t = term(i);
        const auto part = [&](size_t k) { return k < N ? t[k % N] : 0; };
        a += part(0), b += part(1), c += part(2), d += part(3), e += part(4),
            f += part(5);
    };
    loop(count, add);
    const decltype(a) all[] = { a, b, c, d, e, f };
    std::copy_n(all, N, total.begin());
    return total;
}

template <typename Term>
auto sums(int count, Term term)
{
    return vectorised([=] { return loop_sums(count, term); });
}

// Four sums, so that none waits for its own last result.
inline float loop_energy(const sample* x, int count)
{
    constexpr int RUN = 4 * pack::SIZE;
    pack sum[4]{};
    const auto add = [&](int k, pack value) { sum[k].v += value.v * value.v; };
    const int whole = count / RUN * RUN;
    for (int i = 0; i < whole; i += RUN)
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            add(k, pack::at(x, i + k * pack::SIZE));
    pack_loop(count - whole, [&](int i, int n) { add(0, pack::at(x + whole, i, n)); });
    return ((sum[0] + sum[1]) + (sum[2] + sum[3])).sum();
}

inline float energy(const sample* x, int count)
{
    return vectorised([=] { return loop_energy(x, count); });
}

// The highest power.
inline float peak_power(const sample* x, int count)
{
    return vectorised([=] {
        pack::floats most{};
        pack_loop(count, [&](int i, int n) {
            const pack::floats power = pack::at(x, i, n).norms();
            most = most > power ? most : power;
        });
        return std::max({ most[0], most[2], most[4], most[6] });
    });
}

// Σ a·conj(b)
inline sample correlation(const sample* a, const sample* b, int count)
{
    const auto [re, im] = sums(count, [=](int i) {
        const cx product = at(a, i) * at(b, i).conj();
        return std::array{ product.re, product.im };
    });
    return { re, im };
}

// out[n] = first·exp(j·turn·n)
inline void
fill_phasor(sample* out, int count, std::complex<double> first, std::complex<double> turn)
{
    constexpr int ROW = 64;
    sample row[ROW];
    std::complex<double> rotor = 1;
    const std::complex<double> step = std::exp(std::complex<double>(0, 1) * turn);
    for (sample& value : row)
        value = sample(rotor), rotor *= step;
    for (int n = 0; n < count; n += ROW, first *= rotor)
        each(std::min(ROW, count - n), [=, row = &row[0], start = cx(first)](int i) {
            put(out + n, i, at(row, i) * start);
        });
}

} // namespace gr::fdsic::kernel
