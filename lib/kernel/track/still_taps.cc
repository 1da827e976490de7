#include "kernel/track/still_taps.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double DUE = 0.4;     // the unsolved share of the information, where tx is now
constexpr int REACH = 12;       // of the candidates around a tap in use, or a peak
constexpr double STRONG = 1e-3; // of the strongest tap: the alias of a weaker one is lost

per_band<float> levels_of(const std::vector<normal_equations*>& parts, int input)
{
    per_band<float> sum{};
    for (const normal_equations* part : parts)
        for (int band = 0; band < BANDS; band++)
            sum[band] += part->levels()[input][band];
    return sum;
}

// Takes the error that the `old` equations show, bin by bin, from the `fresh` gradient.
void take_out_known(spectrum& gradient,
                    const normal_equations& fresh,
                    const std::vector<normal_equations*>& old,
                    int branch,
                    const responses& now)
{
    spectrum part, known(BINS), information(BINS);
    for (const normal_equations* equations : old) {
        equations->gradient(branch, now, part);
        add_scaled(known, part, 1);
        add_scaled(information, equations->information(branch, branch), 1);
    }
    each(BINS,
         [g = gradient.data(),
          own = fresh.information(branch, branch).data(),
          k = known.data(),
          r = information.data()](int i) {
             const float share = at(own, i).re / (at(own, i).re + at(r, i).re + 1e-30f);
             put(g, i, at(g, i) - at(k, i) * share);
         });
}

// An error raises the noise that its own band is weighted by, so its nats stop growing
// with it. These are the nats that it would have under even noise.
double unweighted(const per_band<float>& nats,
                  const per_band<float>& information,
                  const per_band<float>& whitening)
{
    double error = 0, weight = 0, power = 1e-300;
    for (int band = 0; band < BANDS; band++) {
        const double noise = std::pow(double(whitening[band]), -2);
        error += nats[band] * noise, weight += information[band],
            power += information[band] * noise;
    }
    return error * weight / power;
}
} // namespace

still_taps::still_taps(int inputs, double memory)
    : d_past(inputs),
      d_batch(inputs),
      d_recent(inputs),
      d_taps(BRANCHES_PER_TX * inputs, Eigen::VectorXcd::Zero(TAPS)),
      d_responses(d_taps.size(), spectrum(BINS)),
      d_lags(inputs),
      d_bands(inputs),
      d_memory(memory)
{
}

std::vector<int> still_taps::add(const evidence& frame)
{
    band_levels kept, heeded;
    std::vector<int> moved;
    bool forgets = false;
    for (size_t a = 0; a < d_bands.size(); a++) {
        const band_verdict verdict =
            d_bands[a].take(frame.sent[a][0],
                            frame.whitening,
                            levels_of({ &d_past, &d_batch, &d_recent }, a));
        kept.push_back(verdict.kept), forgets |= verdict.forgets;
        if (verdict.moved)
            moved.push_back(a);
        heeded.push_back(verdict.heeded);
        for (int band = 0; band < BANDS; band++)
            heeded[a][band] *= frame.sounded[band];
    }
    for (normal_equations* part : { &d_past, &d_batch, &d_recent })
        if (forgets)
            part->forget(kept, d_responses);
    d_recent.add(frame, d_responses, heeded);
    return moved;
}

review_result still_taps::test(const normal_equations& fresh,
                               const std::vector<normal_equations*>& old,
                               const expectation& expected)
{
    const motion_views& moving = expected.moving;
    thread_local spectrum gradient;
    review_result result{ {}, fresh.samples() };
    band_levels kept(moving.size());
    double information = 1e-300;
    for (size_t a = 0; a < moving.size(); a++) {
        const int main = BRANCHES_PER_TX * a;
        const auto test_gradient = [&] {
            return test_innovation(
                gradient,
                fresh.information(main, main),
                fresh.levels()[a],
                levels_of(old, a),
                d_responses[main],
                d_taps[main],
                moving[a],
                expected.gain_error * expected.frame / fresh.samples(),
                std::max(expected.imitation / fresh.samples() / SIGNIFICANT, 1.0),
                expected.doubted);
        };
        fresh.gradient(main, d_responses, gradient);
        const innovation found = test_gradient();
        kept[a] = found.kept;
        // An error that the old frames show too is the solve's, and no change. If they
        // were forgotten for it, the next solve would err more there.
        if (found.forgets) {
            take_out_known(gradient, fresh, old, main, d_responses);
            const innovation change = test_gradient();
            kept[a] = change.kept, result.forgot |= change.forgets;
        }
        result.excess += std::max(
            found.excess,
            unweighted(found.band_excess, fresh.levels()[a], expected.whitening));
        information += found.information;
        if (found.strongest.nats > result.strongest.nats)
            result.strongest = found.strongest, result.strongest.input = a;
    }
    result.excess = std::min(result.excess / information, 1.0);
    if (d_memory > 0) {
        const bool common =
            result.strongest.nats > 0 && result.strongest.type != gains::kind::echo;
        return common ? review_result{ result.strongest,
                                       result.samples,
                                       false,
                                       result.excess }
                      : review_result{};
    }
    if (result.excess < expected.least_share)
        return {};
    for (normal_equations* part : old)
        if (result.forgot)
            part->forget(kept, d_responses);
    return result;
}

// A fast mover averages out over many frames, and a slow one shows only over many. So the
// whole batch is tested too, each time that it has doubled.
review_result still_taps::review(const expectation& expected)
{
    const review_result recent = test(d_recent, { &d_past, &d_batch }, expected);

    d_reviewed = std::max(d_reviewed, d_recent.samples());
    d_batch.absorb(d_recent);
    if (recent.excess > 0 || d_batch.samples() < 2 * d_reviewed)
        return recent;
    d_reviewed = d_batch.samples();
    return test(d_batch, { &d_past }, expected);
}

bool still_taps::is_due() const
{
    if (d_memory > 0)
        return d_batch.samples() + d_recent.samples() >
               DUE * std::min(d_past.samples(), d_memory);
    for (size_t a = 0; a < d_lags.size(); a++) {
        double news = 0, all = 0;
        for (int band = 0; band < BANDS; band++) {
            const double now = d_recent.levels()[a][band],
                         fresh = d_batch.levels()[a][band] + now;
            news += now * fresh / (fresh + d_past.levels()[a][band] + 1e-300), all += now;
        }
        if (news > DUE * all)
            return true;
    }
    return false;
}

int still_taps::freedom(double bandwidth) const
{
    const int resolution = std::clamp<double>(0.5 / bandwidth, 1, TAPS);
    int cells = 1;
    for (const Eigen::VectorXcd& taps : d_taps)
        for (int tap = 0; tap < TAPS; tap++)
            if (taps[tap] != 0.0)
                cells++, tap += resolution - 1;
    return cells;
}

double still_taps::doubt(int input) const
{
    const double power = d_taps[BRANCHES_PER_TX * input].squaredNorm();
    double doubted = 0, all = 1e-300;
    for (int band = 0; band < BANDS; band++) {
        const double fresh = d_recent.levels()[input][band];
        doubted += fresh / (1 + power * d_past.levels()[input][band]), all += fresh;
    }
    return doubted / all;
}

std::vector<tap_place> still_taps::candidates() const
{
    std::vector<tap_place> places;
    spectrum gradient, lags(BINS);
    for (size_t b = 0; b < d_taps.size(); b++) {
        d_past.gradient(b, d_responses, gradient);
        inverse_fft(gradient, lags);
        double bar = 0;
        for (const sample& bin : d_past.information(b, b))
            bar += SIGNIFICANT / 2 * bin.real();
        const Eigen::VectorXcd& main = d_taps[b - is_edge(b)];
        const double strong = STRONG * main.cwiseAbs2().maxCoeff();
        int next = 0;
        for (int tap = 0; tap < TAPS && bar > 0; tap++)
            if (d_taps[b][tap] != 0.0 || std::norm(main[tap]) > strong ||
                std::norm(complex(lags[bin_of(tap - EARLY_TAPS)])) > bar)
                for (next = std::max(next, tap - REACH);
                     next <= tap + REACH && next < TAPS;)
                    places.push_back({ int(b), next++ - EARLY_TAPS });
    }
    return places;
}

double still_taps::solve(double least_share)
{
    d_batch.absorb(d_recent);
    // Until the mean is that old, its memory is half its age.
    const double by_time =
        std::exp(-d_batch.samples() / (std::min(d_past.samples() / 2, d_memory) + 1));
    band_levels kept = d_past.levels();
    for (size_t a = 0; a < kept.size(); a++)
        for (int band = 0; band < BANDS; band++)
            kept[a][band] =
                d_memory > 0
                    ? by_time
                    : kept[a][band] /
                          (kept[a][band] + TURNOVER * d_batch.levels()[a][band] + 1e-30f);
    d_past.forget(kept, d_responses);
    d_past.absorb(d_batch), d_reviewed = 0;

    sparse_solution solution = solve_sparse(d_past, candidates(), least_share);
    // Equations in which no single tap gains would stay so, however much were added.
    if (!std::isfinite(solution.explained) || (solution.count == 0 && d_count > 0)) {
        *this = still_taps(d_lags.size(), d_memory);
        return solution.multiplications;
    }
    d_taps = std::move(solution.taps);
    d_count = solution.count, d_explained = solution.explained;
    for (size_t b = 0; b < d_taps.size(); b++)
        to_response(d_taps[b], -EARLY_TAPS, d_responses[b]);
    for (size_t a = 0; a < d_lags.size(); a++)
        if (int tap; d_taps[BRANCHES_PER_TX * a].cwiseAbs2().maxCoeff(&tap) > 0)
            d_lags[a] = tap - EARLY_TAPS;
    return solution.multiplications;
}

void still_taps::discount(double share, const band_levels& before)
{
    band_levels kept = d_past.levels();
    for (size_t a = 0; a < kept.size(); a++)
        for (int band = 0; band < BANDS; band++)
            kept[a][band] =
                std::clamp<float>(before[a][band] / (kept[a][band] + 1e-30f), share, 1);
    d_past.forget(kept, d_responses), d_explained *= share;
}

void still_taps::take_over(int input,
                           const Eigen::VectorXcd& taps,
                           int first_lag,
                           const spectrum& response,
                           complex factor)
{
    const int main = BRANCHES_PER_TX * input;
    d_taps[main].segment(EARLY_TAPS + first_lag, taps.size()) += factor * taps;
    add_scaled(d_responses[main], response, factor);
    for (normal_equations* part : { &d_past, &d_batch, &d_recent })
        part->move(main, response, factor);
}

} // namespace gr::fdsic::kernel
