#include "kernel/vectorised.h"

#include <stdexcept>

namespace gr::fdsic::kernel {

namespace {
// With the width of their vectors, the widest first. These are those of `dispatch`.
std::vector<std::pair<std::string, int>> supported()
{
#if defined(__x86_64__)
    __builtin_cpu_init();
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 =
        avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    const std::pair<std::string, int> all[] = { { "AVX-512", 512 },
                                                { "AVX2", 256 },
                                                { "SSE2", 128 } };
    return { all + !avx512 + !avx2, std::end(all) };
#elif defined(__ARM_NEON)
    return { { "NEON", 128 } };
#else
    return { { "PLAIN", 128 } };
#endif
}
} // namespace

int vector_bits = supported().front().second;

std::vector<std::string> simd_targets()
{
    std::vector<std::string> names;
    for (const auto& [name, bits] : supported())
        if (bits <= vector_bits)
            names.push_back(name);
    return names;
}

void use_simd_target(const std::string& wanted)
{
    std::string choices;
    for (const auto& [name, bits] : supported()) {
        if (wanted.empty() || name == wanted)
            return void(vector_bits = bits);
        choices += " " + name;
    }
    throw std::invalid_argument("this processor has no " + wanted + "; it has" + choices);
}

double multiply_adds(long rounds)
{
    constexpr int CHAINS = 12;
    return vectorised_by_width([=](auto width) {
        using floats = typename decltype(width)::floats;
        volatile float unknown = 0.5f; // so that nothing is computed at compile time
        const floats factor = floats{} + unknown;
        floats chains[CHAINS];
        for (floats& chain : chains)
            chain = floats{} + unknown;
        for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 12
            for (floats& chain : chains)
                chain = chain * factor + factor;
        }
        for (const floats& chain : chains)
            for (int lane = 0; lane < width.LANES; lane++)
                unknown = chain[lane];
        return double(rounds) * CHAINS * width.LANES;
    });
}

} // namespace gr::fdsic::kernel
