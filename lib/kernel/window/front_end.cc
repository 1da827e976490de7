#include "kernel/window/front_end.h"

#include <algorithm>
#include <cmath>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr int MAX_EXAMPLES = 128, MAX_STRIDE = 64;
constexpr double POWER_STEP = 8; // no steady signal's block exceeds its mean so
constexpr double POWER_KEPT = 1 - 1.0 / 4096; // of the history, at each block

} // namespace

void power_meter::add(const sample* tx, int count)
{
    for (int i = 0; i < count; i++)
        if (const double power = std::norm(complex(tx[i])); power > 0 && is_usable(tx[i]))
            d_energy += power, d_peak = std::max(d_peak, power), d_count++;
}

bool power_meter::end_block()
{
    // A spike is a few damaged samples, beside which all later tx would seem idle.
    if (d_count == 0 || (d_count > BLOCK / 4 && d_peak > 0.2 * d_energy)) {
        d_energy = d_count = d_peak = 0;
        return false;
    }
    const double block_power = d_energy / d_count;
    const bool stepped = block_power * d_weight > POWER_STEP * d_weighted;
    const double kept = stepped ? 0 : POWER_KEPT;
    d_weighted = kept * d_weighted + d_energy * block_power;
    d_weight = kept * d_weight + d_energy;
    d_energy = d_count = d_peak = 0;
    return stepped;
}

double power_meter::power() const
{
    if (d_weight + d_energy == 0)
        return 0;
    return (d_weighted + d_energy * d_energy / std::max(d_count, 1.0)) /
           (d_weight + d_energy);
}

double measure_bandwidth(const sample* tx, size_t count)
{
    const auto at = [&](size_t i) { return is_usable(tx[i]) ? complex(tx[i]) : 0; };
    complex cross = 0;
    double earlier = 0, later = 0;
    for (size_t i = 1; i < count; i++) {
        const complex a = at(i - 1), b = at(i);
        cross += std::conj(a) * b;
        earlier += std::norm(a), later += std::norm(b);
    }
    if (earlier * later == 0)
        return 1;
    const double correlation = std::abs(cross) / std::sqrt(earlier * later);
    double low = 0, high = 1;
    for (int step = 0; step < 30; step++) {
        const double beta = (low + high) / 2;
        (std::sin(M_PI * beta) / (M_PI * beta) > correlation ? low : high) = beta;
    }
    return high;
}

int choose_stride(const sample* tx, size_t count, double bandwidth)
{
    // A measured β gets 5 % of slack, so that exactly 1/4 gives 4 and not 5.
    const double beta = bandwidth > 0 ? bandwidth : 1.05 * measure_bandwidth(tx, count);
    return std::ceil(1 / std::max(beta, 1.0 / MAX_STRIDE) - 1e-6);
}

std::vector<int32_t> choose_examples(int length, int stride)
{
    const int step = stride * std::max(1, length / (stride * MAX_EXAMPLES));
    const int available = (length + step - 1) / step;
    std::vector<int32_t> examples;
    for (int i = std::max(0, available - MAX_EXAMPLES); i < available; i++)
        examples.push_back(i * step);
    return examples;
}

complex estimate_alpha(const sample* tx,
                       const sample* rx,
                       const std::vector<int32_t>& examples,
                       double tx_power)
{
    complex cross = 0;
    double tx_energy = 0, rx_energy = 0, count = 0;
    for (const int32_t i : examples) {
        const complex x = tx[i], y = rx[i];
        if (!is_usable(tx[i]) || !is_usable(rx[i]))
            continue;
        cross += std::conj(x) * y;
        tx_energy += std::norm(x), rx_energy += std::norm(y), count++;
    }
    if (rx_energy == 0 || tx_power == 0)
        return 1;
    const complex alpha = cross / (tx_energy + 1e-6 * count * tx_power);
    const double unity =
        std::sqrt(rx_energy / (count * tx_power)); // "α̂ = 1" with no full scale
    return std::abs(alpha) > 1e-4 * unity ? alpha : unity;
}

} // namespace gr::fdsic::kernel
