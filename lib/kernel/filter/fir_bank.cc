#include "kernel/filter/fir_bank.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace gr::fdsic::kernel {

fir_bank::fir_bank(const path_design& design)
    : input(design.input), d_front{ float(1 / std::sqrt(design.tx_power)), design.image }
{
    const size_t firs = design.mixes.size() / BRANCHES;
    if (design.mixes.size() != firs * BRANCHES || design.taps.size() != firs * LAGS)
        throw std::invalid_argument("each FIR needs 14 mixing weights and 65 taps");
    const auto finite = [](sample s) { return is_usable(s); };
    const auto all_finite = [&](auto& v) {
        return std::all_of(v.begin(), v.end(), finite);
    };
    if (!all_finite(design.mixes) || !all_finite(design.taps) || !finite(design.image) ||
        !std::isnormal(d_front.scale))
        throw std::invalid_argument("its values are not all finite");

    std::array<sample, LAGS> linear{};
    for (size_t row = 0; row < firs; row++) {
        fir f;
        std::copy_n(&design.mixes[row * BRANCHES], BRANCHES, f.mix.begin());
        const bool is_linear = !f.uses(IMAGE, BRANCHES - IMAGE);
        for (int i = 0; i < LAGS; i++) {
            const sample weight = design.taps[row * LAGS + i];
            if (is_linear)
                linear[i] += f.mix[LINEAR] * weight;
            else if (weight != sample{})
                f.taps.push_back({ i - MAX_LAG, weight });
        }
        if (!f.taps.empty())
            d_nonlinear.push_back(std::move(f));
    }
    for (int i = 0; i < LAGS; i++)
        if (linear[i] != sample{})
            d_linear.push_back({ i - MAX_LAG, linear[i] });
}

int fir_bank::taps() const
{
    size_t count = d_linear.size();
    for (const fir& f : d_nonlinear)
        count += f.taps.size();
    return count;
}

} // namespace gr::fdsic::kernel
