#include "kernel/track/sparse_solve.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int MOST_TAPS = 1024;
constexpr int NEIGHBOURS = 2; // on each side: an echo between samples spreads over them

constexpr double ECHO_POWER = 0.1; // against the strongest path, a priori

using value = parts<double>;

struct column {
    explicit column(int size) : re(size), im(size) {}
    complex operator[](int i) const { return { re[i], im[i] }; }
    void set(int i, complex z) { re[i] = z.real(), im[i] = z.imag(); }

    // this −= Σ factor(others[k])·others[k]. Several at once spare loads and stores.
    template <int COUNT, typename Factor>
    void subtract(const column* others, Factor factor)
    {
        std::array<std::tuple<const double*, const double*, value>, COUNT> terms;
        for (int k = 0; k < COUNT; k++)
            terms[k] = { others[k].re.data(), others[k].im.data(), factor(others[k]) };
        each(re.size(), [=, x = re.data(), y = im.data()](int i) {
            value left{ x[i], y[i] };
#pragma GCC unroll 4
            for (const auto& [u, v, f] : terms)
                left = left - value{ u[i], v[i] } * f;
            x[i] = left.re, y[i] = left.im;
        });
    }

    aligned_vector<double> re, im;
};

// Faint bands count too, so this needs double precision.
precise_spectrum to_lags(const spectrum& bins, bool powers = false)
{
    // Rounding leaves powers a little complex, and a matrix of them a little indefinite.
    constexpr double LOADING = 1 + 1e-6;
    precise_spectrum precise(BINS), lags(BINS);
    std::transform(bins.begin(), bins.end(), precise.begin(), [=](sample s) {
        return powers ? complex(LOADING * s.real()) : complex(s);
    });
    inverse_fft(precise, lags);
    return lags;
}

// The information between any two taps.
class toeplitz_blocks
{
public:
    explicit toeplitz_blocks(const normal_equations& equations)
    {
        for (int b = 0; b < equations.branches(); b++)
            for (int a = 0; a <= b; a++)
                d_lags.push_back(to_lags(equations.information(a, b), a == b));
    }

    complex operator()(tap_place p, tap_place q) const
    {
        if (p.branch > q.branch)
            return std::conj((*this)(q, p));
        return d_lags[q.branch * (q.branch + 1) / 2 + p.branch][bin_of(p.lag - q.lag)];
    }

private:
    std::vector<precise_spectrum> d_lags;
};
} // namespace

sparse_solution solve_sparse(const normal_equations& equations,
                             const std::vector<tap_place>& candidates,
                             double least_share)
{
    const int size = candidates.size();
    const toeplitz_blocks information(equations);
    std::vector<precise_spectrum> targets;
    for (int b = 0; b < equations.branches(); b++)
        targets.push_back(to_lags(equations.target(b)));

    // Each candidate's gradient and information, beyond what the chosen taps account for.
    column gradient(size);
    std::vector<double> own(size), threshold(size, SIGNIFICANT);
    int strongest = 0;
    double prior = 0; // the strongest path's power, which spreads as a sinc's does
    for (int i = 0; i < size; i++) {
        const tap_place p = candidates[i];
        gradient.set(i, targets[p.branch][bin_of(p.lag)]);
        own[i] = information(p, p).real();
        const double power = (std::norm(gradient[i]) / own[i] - PLAUSIBLE) / own[i];
        if (!is_edge(p.branch) && power > prior)
            prior = power, strongest = i;
    }
    for (int i = 0; i < size; i++) {
        const double apart = candidates[i].lag - candidates[strongest].lag;
        own[i] += 1e-11 * own[i] +
                  1 / ((ECHO_POWER + 1 / (1 + std::pow(2 * apart, 2))) * prior + 1e-300);
    }

    const std::vector<double> whole = own;

    sparse_solution solution;
    std::vector<column> factor;
    std::vector<int> chosen;
    std::vector<complex> weights;
    while (chosen.size() < MOST_TAPS) {
        int best = -1;
        double most = 0;
        for (int i = 0; i < size; i++)
            if (const double power = std::norm(gradient[i]);
                power > (most + threshold[i]) * own[i])
                best = i, most = power / own[i] - threshold[i];
        if (best < 0 || most + threshold[best] < least_share * solution.explained)
            break;
        const tap_place pivot = candidates[best];
        const double nats = most + threshold[best], root = std::sqrt(own[best]);
        const complex weight = gradient[best] / root;

        column next(size);
        for (int i = 0; i < size; i++)
            next.set(i, information(candidates[i], pivot));
        const auto share = [=](const auto& earlier) { return std::conj(earlier[best]); };
        for (size_t k = 0; k < factor.size() % 4; k++)
            next.subtract<1>(&factor[k], share);
        for (size_t k = factor.size() % 4; k < factor.size(); k += 4)
            next.subtract<4>(&factor[k], share);
        for (int i = 0; i < size; i++) {
            next.set(i, i == best ? root : next[i] * (1 / root));
            own[i] = std::max(own[i] - std::norm(next[i]), 1e-12 * whole[i]);
            if (candidates[i].branch / BRANCHES_PER_TX ==
                    pivot.branch / BRANCHES_PER_TX &&
                std::abs(candidates[i].lag - pivot.lag) <= NEIGHBOURS)
                threshold[i] = std::min(threshold[i], PLAUSIBLE);
        }
        gradient.subtract<1>(&next, [=](auto&) { return weight; });
        own[best] = INFINITY;
        factor.push_back(std::move(next)), chosen.push_back(best);
        weights.push_back(weight * (1 - 1 / nats)); // less the share that noise explains
        solution.explained += nats;
    }

    solution.taps.assign(equations.branches(), Eigen::VectorXcd::Zero(TAPS));
    solution.count = chosen.size();
    for (int k = solution.count - 1; k >= 0; k--) {
        for (int later = k + 1; later < solution.count; later++)
            weights[k] -= std::conj(factor[k][chosen[later]]) * weights[later];
        weights[k] /= factor[k][chosen[k]].real();
        const tap_place p = candidates[chosen[k]];
        solution.taps[p.branch][EARLY_TAPS + p.lag] = weights[k];
    }
    solution.multiplications =
        0.5 * size * solution.count * solution.count +
        16.0 * BINS * equations.branches() * (equations.branches() + 3);
    return solution;
}

} // namespace gr::fdsic::kernel
