#include "kernel/track/normal_equations.h"

namespace gr::fdsic::kernel {

namespace {
bin_range shared_bins(int a, int b) { return bins_of(is_edge(a) ? a : b); }
} // namespace

normal_equations::normal_equations(int inputs)
    : d_information(index(0, BRANCHES_PER_TX * inputs), spectrum(BINS)),
      d_target(BRANCHES_PER_TX * inputs, spectrum(BINS)),
      d_levels(inputs)
{
}

void normal_equations::add(const evidence& frame,
                           const responses& now,
                           const band_levels& heeded)
{
    thread_local spectrum whole;
    thread_local std::vector<spectrum> sent;
    whole = frame.error,
    sent.resize(std::max<size_t>(sent.size(), branches()), spectrum(BINS));
    for (int b = 0; b < branches(); b++) {
        each_pack(bins_of(b).first,
                  bins_of(b).end,
                  [x = frame.sent[b / BRANCHES_PER_TX][b % BRANCHES_PER_TX].data(),
                   kept = heeded[b / BRANCHES_PER_TX].data(),
                   to = sent[b].data(),
                   h = now[b].data(),
                   y = whole.data()](int i) {
                      const pack signal = pack::at(x, i) * kept[i / BAND_BINS];
                      signal.put(to, i),
                          (pack::at(y, i) + signal * pack::at(h, i)).put(y, i);
                  });
    }
    for (int b = 0; b < branches(); b++) {
        add_cross(d_target[b], sent[b], whole, 1, bins_of(b));
        for (int a = 0; a <= b; a++)
            add_cross(d_information[index(a, b)], sent[a], sent[b], 1, shared_bins(a, b));
    }
    d_samples += frame.window.count;
    measure_levels();
}

void normal_equations::measure_levels()
{
    for (size_t tx = 0; tx < d_levels.size(); tx++) {
        const sample* own =
            information(BRANCHES_PER_TX * tx, BRANCHES_PER_TX * tx).data();
        vectorised([=, &levels = d_levels[tx]] {
            for (int band = 0; band < BANDS; band++) {
                pack sum{};
                for (int i = 0; i < BAND_BINS; i += pack::SIZE)
                    sum = sum + pack::at(own, band * BAND_BINS + i);
                levels[band] = sum.total().real();
            }
        });
    }
}

void normal_equations::absorb(normal_equations& other)
{
    const auto take = [](spectrum& ours, spectrum& theirs, bin_range bins) {
        each_pack(bins.first, bins.end, [x = ours.data(), y = theirs.data()](int i) {
            (pack::at(x, i) + pack::at(y, i)).put(x, i), pack{}.put(y, i);
        });
    };
    for (int b = 0; b < branches(); b++) {
        take(d_target[b], other.d_target[b], bins_of(b));
        for (int a = 0; a <= b; a++)
            take(d_information[index(a, b)],
                 other.d_information[index(a, b)],
                 shared_bins(a, b));
    }
    d_samples += std::exchange(other.d_samples, 0);
    other.d_levels.assign(d_levels.size(), {});
    measure_levels();
}

void normal_equations::apply(
    int a, int b, const spectrum& response, float factor, spectrum& out) const
{
    if (a <= b)
        add_product(out, information(a, b), response, factor, shared_bins(a, b));
    else
        add_cross(out, information(b, a), response, factor, shared_bins(a, b));
}

void normal_equations::move(int branch, const spectrum& by, complex factor)
{
    spectrum step(BINS);
    add_scaled(step, by, factor);
    for (int a = 0; a < branches(); a++)
        apply(a, branch, step, 1, d_target[a]);
}

void normal_equations::gradient(int branch, const responses& now, spectrum& out) const
{
    out = d_target[branch];
    for (int b = 0; b < branches(); b++)
        apply(branch, b, now[b], -1, out);
}

void normal_equations::forget(const band_levels& kept, const responses& now)
{
    // The pull may shrink no less than the information in any direction, or it would
    // overshoot.
    per_band<float> least = kept[0];
    for (const per_band<float>& own : kept)
        for (int band = 0; band < BANDS; band++)
            least[band] = std::min(least[band], own[band]);
    for (int a = 0; a < branches(); a++) {
        per_band<float> pull;
        for (int band = 0; band < BANDS; band++)
            pull[band] = std::sqrt(kept[a / BRANCHES_PER_TX][band] * least[band]);
        gradient(a, now, d_target[a]);
        scale_bands(d_target[a], pull);
    }
    for (int b = 0; b < branches(); b++) {
        for (int a = 0; a <= b; a++) {
            per_band<float> both;
            for (int band = 0; band < BANDS; band++)
                both[band] = std::sqrt(kept[a / BRANCHES_PER_TX][band] *
                                       kept[b / BRANCHES_PER_TX][band]);
            scale_bands(d_information[index(a, b)], both, 1, shared_bins(a, b));
        }
    }
    for (int a = 0; a < branches(); a++)
        for (int b = 0; b < branches(); b++)
            apply(a, b, now[b], 1, d_target[a]);
    measure_levels();
}

} // namespace gr::fdsic::kernel
