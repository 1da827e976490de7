#include "kernel/track/dc_removal.h"

#include "kernel/priors.h"
#include "kernel/vectorised.h"
#include <Eigen/Core>

namespace gr::fdsic::kernel {

namespace {
constexpr int BLOCK = 128;           // samples that are taken as one mean
constexpr int MOST_STRETCHES = 4096; // that are remembered, each of FRAME samples or more
constexpr int EAGER_STRETCHES = 256, REST = 16 * FRAME;
constexpr double FASTEST = 1.0 / 16; // the taps hold the whole tail of a faster pole
} // namespace

void dc_removal::advance(double samples, bool lost)
{
    if (lost)
        d_next_removed *= std::exp(-d_rate * samples), d_in_step = false, interrupt();
    d_removed = d_next_removed;
}

void dc_removal::restore(const sample* rx,
                         const sample* prediction,
                         int count,
                         sample* out)
{
    const float rate = d_rate, kept = 1 - rate;
    sample removed(d_removed);
    const auto step = [&](int i) {
        out[i] = rx[i] + removed, removed += rate * (prediction[i] - removed);
    };
    int i = 0;
    // Each of a pack's samples follows from the one a pack before, so none waits for its
    // neighbour.
    if (count >= 2 * pack::SIZE) {
        sample first[pack::SIZE];
        for (; i < pack::SIZE; i++)
            first[i] = removed, step(i);
        const float fading = -std::expm1(pack::SIZE * std::log1p(-d_rate));
        std::tie(i, removed) = vectorised([=, start = &first[0]] {
            pack now = pack::at(start, 0);
            for (int n = 0;; n += pack::SIZE) {
                (pack::at(rx, n) + now).put(out, n);
                if (n + 2 * pack::SIZE > count)
                    return std::pair(n, now.first(1).total());
                pack added{};
                for (int k = 0; k < pack::SIZE; k++)
                    added = added * kept + pack::at(prediction, n + k);
                now = now + added * rate - now * fading;
            }
        });
    }
    while (i < count)
        step(i++);
    d_next_removed = removed;
}

void dc_removal::measure(const sample* rx, const sample* prediction, int count, sample dc)
{
    // A time constant does not change, so after the first stretches few are measured.
    if (d_stretches >= EAGER_STRETCHES && d_blocks.empty() && d_in_step == d_on &&
        (d_rested += count) < REST)
        return;
    d_rested = 0;
    d_length = count + (d_blocks.empty() ? 0 : d_length);
    for (int first = 0; first < count; first += BLOCK) {
        const int length = std::min(BLOCK, count - first);
        d_blocks.push_back(vectorised([=, x = rx + first, y = prediction + first] {
            const auto [re, im, summed_re, summed_im, y_re, y_im] =
                loop_sums(length, [=, offset = cx(dc)](int i) {
                    const cx now = at(x, i) - offset,
                             summed = now * float(length - 1 - i);
                    return std::array{ now.re,    now.im,      summed.re,
                                       summed.im, at(y, i).re, at(y, i).im };
                });
            const double n = length;
            return block{ complex(re, im) / n,
                          complex(summed_re, summed_im) / n,
                          complex(y_re, y_im) / n,
                          n };
        }));
    }
    if (d_length < FRAME)
        return;
    const fit fresh = fit_stretch();
    d_blocks.clear();
    if (std::isnormal(fresh.information) && std::isfinite(fresh.gradient))
        conclude(fresh);
    // At first, and after a loss, only rx can tell what the receiver has summed.
    if (!std::exchange(d_in_step, d_on))
        d_next_removed = d_on ? fresh.last_removed : 0;
}

// prediction − rx = rate·(the running sum of rx) + a constant, which is linear in the
// rate. That sum holds the remote signal too, so the prediction's is the instrument.
dc_removal::fit dc_removal::fit_stretch() const
{
    const int count = d_blocks.size();
    Eigen::ArrayXd lengths(count);
    Eigen::ArrayXcd removed(count), summed(count), instrument(count), predicted(count);
    complex sum, predicted_sum;
    for (int k = 0; k < count; k++) {
        const auto& [rx, within, prediction, length] = d_blocks[k];
        const complex added =
            length * prediction - std::min(d_rate * length, 1.0) * predicted_sum;
        lengths[k] = length, removed[k] = prediction - rx, predicted[k] = prediction;
        summed[k] = sum + within, instrument[k] = predicted_sum + added / 2.0;
        sum += length * rx, predicted_sum += added;
    }
    const auto dot = [&](const auto& a, const auto& b) {
        return (lengths * a.conjugate() * b).sum();
    };
    const auto centre = [&](Eigen::ArrayXcd& values) {
        const complex mean = (lengths * values).sum() / double(d_length);
        return values -= mean, mean;
    };
    const complex mean_removed = centre(removed), mean_summed = centre(summed);
    centre(instrument), centre(predicted);
    // Under a narrow tx, an error in the path's phase or delay would pass for a pole.
    Eigen::ArrayXcd slope(count);
    for (int k = 0; k < count; k++) {
        const int before = std::max(k - 1, 0), after = std::min(k + 1, count - 1);
        slope[k] = (predicted[after] - predicted[before]) / double(after - before);
    }
    centre(slope);
    const auto take_out = [&](Eigen::ArrayXcd& from, const Eigen::ArrayXcd& part) {
        from -= part * dot(part, from) / dot(part, part);
    };
    take_out(slope, predicted), take_out(instrument, predicted);
    take_out(instrument, slope);

    // An unproved rate would give most weight to the stretches that bear it out.
    const Eigen::ArrayXcd left = removed - rate() * summed;
    const double noise = dot(left, left).real();
    return { dot(instrument, removed).real() / noise,
             dot(instrument, summed).real() / noise,
             mean_removed + d_rate * (sum - mean_summed) };
}

// A narrow remote signal errs alike in many blocks, so the noise is judged by how the
// stretches disagree: Student's test, on as many of them as carry weight.
void dc_removal::conclude(const fit& fresh)
{
    const double g = fresh.gradient, i = fresh.information;
    const double kept = d_stretches / (d_stretches + TURNOVER), square = kept * kept;
    d_stretches = std::min(d_stretches + 1, MOST_STRETCHES);
    d_g = kept * d_g + g, d_i = kept * d_i + i;
    d_gg = square * d_gg + g * g, d_gi = square * d_gi + g * i,
    d_ii = square * d_ii + i * i;

    const double rate = d_g / d_i, weighty = d_i * d_i / d_ii;
    const double scatter =
        std::max(d_gg - 2 * rate * d_gi + rate * rate * d_ii, 1e-12 * d_gg);
    const double nats = (weighty - 1) / 2 * std::log1p(d_g * d_g / (weighty * scatter));
    d_rate = d_g > 0 && d_i > 0 ? std::min(rate, FASTEST) : 0;
    d_on = d_rate > 0 && (d_on || nats > CERTAIN);
}

} // namespace gr::fdsic::kernel
