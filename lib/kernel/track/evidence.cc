#include "kernel/track/evidence.h"
#include "kernel/priors.h"
#include "kernel/track/local_gains.h"
#include <numeric>

namespace gr::fdsic::kernel {

namespace {
constexpr int MOST_PARTS = 48, SHORTEST_PART = 32; // of a window, each with its own level
constexpr double LOUDER = 2;       // than the quiet parts: chance does not make a part so
constexpr double INDEPENDENT = 12; // samples that a band's noise is averaged over
constexpr double DEEPEST_FADE = 32; // a band that falls further has gone quiet
// The window leaks less than this into each next band. Without this floor, the leakage of
// a narrow signal would count its few independent samples again in every band.
constexpr double LEAKAGE = 0.15;
// Ten times what it leaks into the next band. Beyond, it falls with the fifth power.
constexpr float TX_LEAKAGE = 0.01;
constexpr double TAPER = 0.5;    // frames, if one held one independent sample
constexpr double QUIETEST = 0.1; // of the noise under tx
// Independent samples of tx that a level is averaged over. The state's own error comes
// and goes with tx's symbols, and weights that followed it would hide it for good.
constexpr double LEVEL_SPAN = 6;
constexpr double LEAST_LEFT = 0.01; // of a band's noise, once the state's error is out

using part_levels = std::array<double, MOST_PARTS>;

// No part counts as quieter than the mean of those within `reach`. Zeros stay.
part_levels without_dips(const part_levels& own, int reach)
{
    part_levels levels = own;
    for (int p = 0; p < MOST_PARTS && reach > 0; p++) {
        const auto first = own.begin() + std::max(p - reach, 0),
                   end = own.begin() + std::min(p + reach + 1, MOST_PARTS);
        if (own[p] > 0)
            levels[p] = std::max(own[p],
                                 std::accumulate(first, end, 0.0) /
                                     (end - first - std::count(first, end, 0.0)));
    }
    return levels;
}

// No station with the same modem sends what would pass for it.
bool is_unique(const transmitter& tx)
{
    return !tx.is_partly_repeated() && !tx.repeats().chirp_length();
}

// The energy of `error` that a gain and its slope across `count` bins of `sent` explain.
double coherent_energy(const sample* error, const sample* sent, int count)
{
    const auto [power, moment] = sums(count, [=](int i) {
        return std::array{ at(sent, i).norm(), at(sent, i).norm() * i };
    });
    const auto [re, im, slope_re, slope_im, spread] =
        sums(count, [=, centre = moment / (power + 1e-30f)](int i) {
            const cx product = at(error, i) * at(sent, i).conj();
            const float u = i - centre;
            return std::array{ product.re,
                               product.im,
                               product.re * u,
                               product.im * u,
                               at(sent, i).norm() * u * u };
        });
    return std::norm(complex(re, im)) / (power + 1e-30) +
           std::norm(complex(slope_re, slope_im)) / (spread + 1e-30);
}
} // namespace

evidence::evidence(int inputs) : sent(inputs, { spectrum(BINS), spectrum(BINS) }) {}

double evidence::weigh_time(const spectrum& residual,
                            const transmitters& tx,
                            const std::vector<int>& lags,
                            bool even)
{
    const int parts = std::clamp(window.count / SHORTEST_PART, 2, MOST_PARTS);
    const auto start = [&](int p) { return window.first() + p * window.count / parts; };
    part_levels level{}, power{}, noise{}, sent{};
    for (int p = 0; p < parts; p++) {
        const int count = start(p + 1) - start(p);
        level[p] = even ? 1 : energy(&residual[start(p)], count) / count;
        if (!(level[p] < 1e30)) // rx held no numbers there
            level[p] = 0;
        for (size_t a = 0; a < tx.size() && level[p] > 0; a++)
            power[p] += tx[a].energy_at(start(p) - lags[a], count);
    }
    if (!tx[0].repeats().is_tone())
        level = without_dips(level, LEVEL_SPAN / 2 * parts / (bandwidth * window.count));
    double total = 0, information = 0;
    for (int p = 0; p < parts; p++)
        if (level[p] > 0)
            total += power[p], information += power[p] / level[p];
    if (!(information > 0))
        return 0;

    // Chance does more to a part that holds less than one independent sample.
    const double louder =
        LOUDER * (1 + std::min(parts / (bandwidth * window.count), 15.0));

    double quiet_power = 0, quiet_information = 0;
    for (int p = 0; p < parts; p++)
        if (level[p] > 0 && level[p] < louder * total / information)
            quiet_power += power[p], quiet_information += power[p] / level[p];
    const double quiet = quiet_power / quiet_information;
    // The weight moves smoothly between knots, each as low as its louder neighbour needs.
    std::array<float, MOST_PARTS + 1> knots{};
    for (int p = 1; p < parts; p++)
        if (const double loudest = std::max(level[p - 1], level[p]);
            level[p - 1] > 0 && level[p] > 0)
            knots[p] = 1 / std::sqrt(std::max(loudest / quiet - louder + 1, 1.0));
    // The taps are fitted to tx as it is cut out, so the edges count as information on
    // the delay. Under a narrow tx they must be gentle, or they would hold it back. A
    // tone has no delay to learn.
    const double taper =
        parts * std::min(TAPER / std::pow(bandwidth * window.count, 2), 0.5);
    for (int p = 1; p < parts && !tx[0].repeats().is_tone(); p++)
        knots[p] *= std::min(std::min(p, parts - p) / taper, 1.0);
    double heard = 0, variance = 0, in_a_bin = 0, moment = 0;
    samples = 0;
    for (int p = 0; p < parts; p++) {
        const int count = start(p + 1) - start(p);
        const float from = knots[p], rise = knots[p + 1] - from;
        const auto [square, fourth] =
            sums(count, [=, w = &window.weight[start(p)], step = 1.0f / count](int i) {
                const float u = (i + 0.5f) * step,
                            weight = from + rise * u * u * (3 - 2 * u);
                w[i] = weight;
                return std::array{ weight * weight, weight * weight * weight * weight };
            });
        samples += square, in_a_bin += square * level[p];
        noise[p] = square / count * level[p], sent[p] = square / count * power[p];
        heard += sent[p], variance += fourth * power[p] / count * level[p];
        moment += sent[p] * (start(p) + (count - 1) / 2.0 - END);
    }
    if (!(heard > 0))
        return 0;
    time = moment / heard;
    // A late echo sets the quiet parts of tx against rx that may be louder.
    for (int late = 1; (late - 1) * window.count < LATE_TAPS * parts && late < parts;
         late++)
        variance = std::max(
            variance, std::inner_product(&noise[late], &noise[0] + parts, &sent[0], 0.0));
    return variance / heard / in_a_bin;
}

// Each band's noise, in the bins that tx fills.
void evidence::measure_bands(double per_bin)
{
    alignas(64) float power[BINS]{};
    for (const branch_spectra& branches : sent)
        each(BINS,
             [&power, z = branches[0].data()](int i) { power[i] += at(z, i).norm(); });
    per_band<std::array<float, 4>> parts;
    vectorised([&, e = error.data(), unit = float(per_bin)] {
        for (int band = 0; band < BANDS; band++)
            parts[band] = loop_sums(BAND_BINS, [&, first = band * BAND_BINS](int k) {
                const float z = power[first + k], left = at(e, first + k).norm() * unit;
                return std::array{ left, z, z * left, z * z };
            });
    });

    const int group = unresolved_bands();
    double all = 0, all_squares = 1e-300;
    for (int first = 0; first < BANDS; first += group) {
        double left = 0, z = 1e-150, under_tx = 0, squares = 1e-300;
        for (int band = first; band < first + group; band++) {
            left += parts[band][0], z += parts[band][1];
            under_tx += parts[band][2], squares += parts[band][3];
        }
        all += z, all_squares += squares;
        const double now = std::max(left / (group * BAND_BINS), under_tx / z);
        const double independent = std::max(1.5 * z * z / squares * samples / BINS, 1.0);
        // A new level is known from few samples, so it is taken to be higher.
        const double before =
            DEEPEST_FADE * d_noise[first] > now ? d_noise[first] : now * 4 / independent;
        const double share = std::min(independent / INDEPENDENT, 1.0);
        std::fill_n(&d_independent[first], group, independent);
        std::fill_n(&d_noise[first],
                    group,
                    std::min(before + (now - before) * share, DEEPEST_FADE * now));
    }
    per_band<float> reach;
    for (int apart = 0; apart < BANDS; apart++) {
        const float bands = std::max(std::min(apart, BANDS - apart) / float(group), 1.0f);
        const float square = bands * bands;
        reach[apart] = apart == 0 ? 0 : TX_LEAKAGE / group / (square * square * bands);
    }
    std::array<float, 2 * BANDS> twice;
    for (int band = 0; band < 2 * BANDS; band++)
        twice[band] = d_power[band % BANDS] = parts[band % BANDS][1];
    for (int band = 0; band < BANDS; band++)
        sounded[band] = twice[band] > sums(BANDS, [&](int k) {
                            return std::array{ twice[band + k] * reach[k] };
                        })[0];

    // A bin's power is exponentially distributed, and the window itself is 2 bins wide.
    bandwidth = std::clamp(
        2 * all * all / all_squares / BINS - 2.0 / window.count, 0.5 / window.count, 1.0);
}

int evidence::unresolved_bands() const
{
    int group = 1;
    while (2 * group * window.count <= FRAME)
        group *= 2;
    return group;
}

// An error in one band follows tx there, as no independent station does. After a
// hop it is only what the band has missed, and would be taken for motion.
void evidence::leave_out_band_errors(per_band<double>& noise) const
{
    const int group = unresolved_bands(), bins = group * BAND_BINS;
    const float best = *std::max_element(d_power.begin(), d_power.end());
    for (int first = 0; first < BANDS; first += group) {
        const double independent = d_independent[first], spare = independent - 2;
        if (spare < 2 || d_power[first + group / 2] < FAINT * best)
            continue;
        const sample* left = &error[first * BAND_BINS];
        double explained = 0;
        for (const branch_spectra& branches : sent)
            explained = std::max(
                explained, coherent_energy(left, &branches[0][first * BAND_BINS], bins));
        const double rest = std::max(1 - explained / energy(left, bins), LEAST_LEFT);
        if (-spare * std::log(rest) > SIGNIFICANT)
            std::fill_n(&noise[first], group, noise[first] * rest * independent / spare);
    }
}

void evidence::fill_dips(per_band<double>& noise) const
{
    // Under a tx of separate tones, each band's noise rests on about one sample, and a
    // band that fits by chance would take all the weight. So each gets at least the upper
    // quartile.
    per_band<bool> sparse;
    std::vector<double> lines;
    const float best = *std::max_element(d_power.begin(), d_power.end());
    for (int band = 0; band < BANDS; band++)
        if ((sparse[band] =
                 d_independent[band] < INDEPENDENT / 2 && d_power[band] > FAINT * best))
            lines.push_back(noise[band]);
    const auto most = lines.begin() + lines.size() * 3 / 4;
    if (lines.size() > 3) {
        std::nth_element(lines.begin(), most, lines.end());
        for (int band = 0; band < BANDS; band++)
            noise[band] = std::max(noise[band], sparse[band] ? *most : 0);
    }
    const double leakage = std::pow(LEAKAGE, 1.0 / unresolved_bands());
    for (int i = 1; i < 2 * BANDS; i++)
        noise[i % BANDS] = std::max(noise[i % BANDS], leakage * noise[(i - 1) % BANDS]);
    for (int i = 2 * BANDS - 1; i > 0; i--)
        noise[(i - 1) % BANDS] =
            std::max(noise[(i - 1) % BANDS], leakage * noise[i % BANDS]);
}

bool evidence::measure(const spectrum& residual,
                       int count,
                       const transmitters& tx,
                       const std::vector<int>& lags,
                       double least,
                       std::optional<double> known,
                       tx_course course)
{
    window.count = count;
    if (known)
        d_noise = {};
    const double per_bin = weigh_time(residual, tx, lags, known.has_value());
    if (!(per_bin > 0))
        return false;
    const int first = window.first();
    std::fill_n(d_scratch.begin(), first, 0);
    each(count,
         [out = &d_scratch[first], e = &residual[first], w = &window.weight[first]](
             int i) { put(out, i, at(e, i) * w[i]); });
    forward_fft(d_scratch, error);
    for (size_t a = 0; a < tx.size(); a++)
        tx[a].new_part(window, lags[a], sent[a]);

    measure_bands(per_bin);
    per_band<double> noise = d_noise;
    // The state's own error is no noise. Counted as such, it would take the weight from
    // the very band or stretch that shows it.
    double share = 1;
    for (size_t a = 0; a < tx.size(); a++)
        if (is_unique(tx[a]))
            share = std::min(share,
                             local_gains(&residual[first],
                                         tx[a].samples() + first - lags[a],
                                         count,
                                         bandwidth,
                                         course == tx_course::moving)
                                 .left());
    if (share < 1) {
        const double white = share * energy(&residual[first], count) / count;
        for (double& level : noise)
            level = std::max(share * level, std::min(level, white));
    } else if (!known && course == tx_course::fixed &&
               std::all_of(tx.begin(), tx.end(), is_unique)) {
        leave_out_band_errors(noise);
    }
    fill_dips(noise);
    if (known)
        least = std::max(least, *known / bandwidth), d_noise = {};
    // A band with only distortion in it can be far quieter than tx's own. At full weight,
    // any error of the amplifier's there would bend the taps under tx.
    const float best = *std::max_element(d_power.begin(), d_power.end());
    double power = 0, information = 1e-300;
    for (int band = 0; band < BANDS; band++)
        if (d_power[band] > FAINT * best)
            power += d_power[band],
                information += d_power[band] / std::max(noise[band], least);
    for (int band = 0; band < BANDS; band++) {
        const double capped =
            d_power[band] > FAINT * best ? 0 : QUIETEST * power / information;
        if (!std::isfinite(noise[band]))
            return d_noise = {}, false;
        whitening[band] = 1 / std::sqrt(BINS * std::max({ noise[band], least, capped }));
    }
    scale_bands(error, whitening);
    return true;
}

void evidence::scale_noise(float factor)
{
    per_band<float> root;
    root.fill(1 / std::sqrt(factor));
    scale_bands(error, root);
    for (float& weight : whitening)
        weight *= root[0];
}

double evidence::error_energy() const
{
    double total = 0;
    for (int band = 0; band < BANDS; band++)
        total += energy(&error[band * BAND_BINS], BAND_BINS) /
                 std::pow(double(whitening[band]), 2);
    return total;
}

} // namespace gr::fdsic::kernel
