#include "kernel/tracked_filter.h"

#include <cmath>
#include <numeric>
#include <stdexcept>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr float LARGEST_UNIT_TX = 1e6f;
constexpr double IDLE = 1e-2;      // of the calibrated interference power
constexpr double DEEPEST = 1e-12;  // no residual counts as smaller than this share
constexpr double CERTAIN = 25;     // squared standard deviations
constexpr double MAX_TURN = 1;     // radians a tile: 7.8 kHz at 25 MS/s
constexpr double MOST_COLOUR = 16; // beyond it, the excess is phase noise
constexpr double MAX_LOG_GAIN = 14;
constexpr double MOVED_FAR =
    3e-4; // of the channel's power; below it, distortion is negligible
constexpr double GAIN_STEP = 0.115; // 1 dB

// For a tile that a fault begins or ends in, which may be quieter as a whole.
void pass_louder_parts(const sample* rx, sample* out, int count)
{
    constexpr int PART = 16;
    const auto energy = [](const sample* s, int n) {
        return std::accumulate(
            s, s + n, 0.0f, [](float sum, sample v) { return sum + std::norm(v); });
    };
    for (int i = 0; i < count; i += PART)
        if (const int n = std::min(PART, count - i);
            energy(out + i, n) > 4 * energy(rx + i, n))
            std::copy_n(rx + i, n, out + i);
}

// Steady rotation at seven paces, then oscillator phase noise at five.
const std::vector<pace> GAIN_PACES = {
    { 0, 1e-20 },    { 0, 1e-18 },    { 0, 1e-16 },    { 0, 1e-14 },
    { 0, 1e-12 },    { 0, 1e-10 },    { 1e-7, 1e-8 },  { 1e-10, 1e-16 },
    { 3e-9, 3e-15 }, { 1e-7, 1e-13 }, { 3e-6, 3e-12 }, { 1e-4, 1e-10 },
};
} // namespace

tracked_filter::tracked_filter(const filter_design& design, bool track)
    : d_dc(design.dc),
      d_front{ float(1 / std::sqrt(design.tx_power)), design.image },
      d_pruning_error(design.pruning_error),
      d_tracks(track),
      d_gain(GAIN_PACES, 1e-2, 1e-4, 512)
{
    const size_t firs = design.mixes.size() / BRANCHES;
    if (design.mixes.size() != firs * BRANCHES || design.taps.size() != firs * LAGS ||
        design.distortion.size() != BRANCHES)
        throw std::invalid_argument("each FIR needs 14 mixing weights and 65 taps");
    const auto finite = [](sample s) { return is_usable(s); };
    const auto all_finite = [&](auto& v) {
        return std::all_of(v.begin(), v.end(), finite);
    };
    if (!all_finite(design.mixes) || !all_finite(design.taps) ||
        !all_finite(design.distortion) || !finite(d_dc) || !finite(d_front.image) ||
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
    for (int i = 0; i < LAGS; i++) {
        const int tracked = i - MAX_LAG - channel_tracker::FIRST_LAG;
        const bool is_tracked = track && tracked >= 0 && tracked < channel_tracker::TAPS;
        if (tracked == 0)
            d_first_tracked = d_linear.size();
        if (is_tracked)
            d_calibrated[tracked] = linear[i];
        if (is_tracked || linear[i] != sample{})
            d_linear.push_back({ i - MAX_LAG, linear[i] });
        d_amplitude += std::norm(complex(linear[i]));
    }
    d_amplitude = std::sqrt(d_amplitude);
    d_designed_firs = d_nonlinear.size();
    std::copy_n(design.distortion.begin(), BRANCHES, d_moved_distortion.mix.begin());
}

int tracked_filter::taps() const
{
    size_t count = d_linear.size();
    for (const fir& f : d_nonlinear)
        count += f.taps.size();
    return count;
}

void tracked_filter::inherit_rotation(const tracked_filter& other)
{
    d_gain.constrain([&](auto&, auto& slope) { slope = other.d_gain.slope(); });
    d_usual_noise = other.d_usual_noise;
}

void tracked_filter::skip(double samples)
{
    d_gain.advance(samples / TILE);
    if (d_tracks) {
        d_channel.skip(samples / TILE);
        apply_channel_change();
    }
}

bool tracked_filter::take_gain_step()
{
    const double now = d_gain.value()[0].real();
    if (std::abs(now - d_settled_gain) < GAIN_STEP ||
        d_gain.variance() > GAIN_STEP * GAIN_STEP / CERTAIN)
        return false;
    d_settled_gain = now;
    return true;
}

tile_sums tracked_filter::compare_tile(const sample* rx, workspace& w) const
{
    const double turn = d_gain.slope()[0].imag() / TILE;
    const complex first = d_gain.value()[0] - complex(0, turn * (TILE - 1) / 2);
    return compare(rx, d_dc, sample(std::exp(first)), turn, w);
}

// The slow path, for a short tile or one with NaN: such samples take no part in the sums.
tile_sums tracked_filter::compare_usable(const sample* tx,
                                         const sample* rx,
                                         int count,
                                         workspace& w)
{
    sample clean_tx[SPAN], clean_rx[TILE];
    for (int i = 0; i < SPAN; i++)
        clean_tx[i] =
            is_usable(tx[i] * d_front.scale, LARGEST_UNIT_TX) ? tx[i] : sample{};
    predict(clean_tx, d_front, d_linear, d_nonlinear, w);
    int unusable = 0;
    for (int i = 0; i < TILE; i++) {
        const bool usable = i < count && is_usable(rx[i]);
        clean_rx[i] = usable ? rx[i] : d_dc;
        if (!usable) {
            w.prediction.re[MARGIN + i] = w.prediction.im[MARGIN + i] = 0;
            unusable++;
        }
    }
    tile_sums sums = compare_tile(clean_rx, w);
    sums.rx = std::max(sums.rx - unusable * std::norm(d_dc), 0.0f);
    return sums;
}

// How much more than white noise a narrowband remote signal disturbs a tile's sums.
double tracked_filter::colour() const { return std::min(d_gain.excess(), MOST_COLOUR); }

// Under a strong remote signal a right prediction makes some tiles louder by chance, so
// the excess must also be more than chance explains.
bool tracked_filter::is_louder(const tile_sums& sums, double out_energy, int count) const
{
    const double subtracted = sums.prediction + count * std::norm(complex(d_dc));
    const double excess = out_energy - sums.rx, noise = colour() * sums.rx / count;
    return excess > 0 &&
           std::pow(excess + subtracted, 2) > CERTAIN * 2 * subtracted * noise;
}

// False when the tile does not hold this filter's interference at any gain, as happens in
// a transmit underflow or with the streams misaligned. Nothing is learned from it then.
bool tracked_filter::follow_gain(const tile_sums& sums, int count)
{
    const double predicted = sums.prediction;
    const complex error = complex(sums.cross) / predicted;
    const double unexplained =
        std::max(sums.residual - std::norm(error) * predicted, DEEPEST * predicted);
    const double noise = unexplained / count, variance = noise / predicted;

    if (std::norm(error) > std::max(0.25, CERTAIN * variance * colour())) {
        const double explained = std::norm(1.0 + error) * predicted;
        const bool gain_step =
            explained > 4 * unexplained ||
            (noise < 2 * d_usual_noise && explained > 4 * CERTAIN * noise);
        if (!gain_step)
            return false;
    }
    d_usual_noise += (noise - d_usual_noise) / 16;

    // The logarithm of a noisy measurement is biased; of one near 1 it is needless.
    const bool linear = variance > 1e-2 || std::norm(error) < 1e-6;
    const complex measured = d_gain.value()[0] + (linear ? error : std::log(1.0 + error));
    const double weight = 1 / variance;
    d_gain.measure(
        { measured }, variance, [&](const auto& e) { return std::norm(e[0]) * weight; });
    // Phase keeps turning through a gap; amplitude must not keep growing.
    d_gain.constrain([](auto& value, auto& slope) {
        value[0].real(std::clamp(value[0].real(), -MAX_LOG_GAIN, MAX_LOG_GAIN));
        slope[0] = { 0, std::clamp(slope[0].imag(), -MAX_TURN, MAX_TURN) };
    });
    return true;
}

void tracked_filter::apply_channel_change()
{
    double moved = 0;
    d_moved_distortion.taps.clear();
    for (int k = 0; k < channel_tracker::TAPS; k++) {
        const sample change(d_amplitude * d_channel.change()[k]);
        d_linear[d_first_tracked + k].weight = d_calibrated[k] + change;
        d_moved_distortion.taps.push_back({ channel_tracker::FIRST_LAG + k, change });
        moved += std::norm(d_channel.change()[k]);
    }
    d_nonlinear.resize(d_designed_firs);
    if (moved > MOVED_FAR && d_moved_distortion.uses(0, BRANCHES))
        d_nonlinear.push_back(d_moved_distortion);
}

tile_report tracked_filter::process(
    const sample* tx, const sample* rx, sample* out, int count, mode m, workspace& w)
{
    w.upcoming = { rx, out, tx + SPAN };
    tile_sums sums{};
    bool whole = count == TILE;
    if (whole) {
        predict(tx, d_front, d_linear, d_nonlinear, w);
        sums = compare_tile(rx, w);
        whole = std::isfinite(sums.rx + sums.prediction + sums.residual);
    }
    if (!whole)
        sums = compare_usable(tx, rx, count, w);

    const complex log_gain = d_gain.value()[0];
    const double calibrated =
        count * std::pow(d_amplitude, 2) * std::exp(2 * log_gain.real());
    const bool finite = std::isfinite(sums.rx + sums.prediction + sums.residual);
    // A gap between bursts says nothing, unless its tx is still plainly heard.
    const bool heard = sums.prediction > sums.residual;
    const bool transmitting =
        finite && (heard || sums.prediction > IDLE * IDLE * calibrated);
    const bool fitted =
        m == mode::adaptive && transmitting && count >= 32 && follow_gain(sums, count);

    // The tile is in hand, so it gets the gain that it helped to estimate.
    const complex step = d_gain.value()[0] - log_gain;
    const complex correction = std::norm(step) < 1e-8 ? step : std::exp(step) - 1.0;
    const double out_energy = std::max(
        sums.residual - 2 * (std::conj(correction) * complex(sums.cross)).real() +
            std::norm(correction) * sums.prediction,
        DEEPEST * sums.prediction);
    const bool passed =
        m != mode::fixed && (!finite || is_louder(sums, out_energy, count));

    if (passed) {
        std::copy_n(rx, count, out);
    } else {
        emit(sample(correction), out, w);
        if (m != mode::fixed && out_energy > IDLE * sums.prediction &&
            out_energy > 4 * count * d_usual_noise)
            pass_louder_parts(rx, out, count);
        for (int i = 0; !whole && i < count; i++)
            if (!is_usable(rx[i]))
                out[i] = rx[i];
    }
    if (m == mode::adaptive) {
        if (fitted && whole && !passed && d_channel.wants_tile())
            d_channel.observe(
                w, d_amplitude * std::exp(log_gain + step), out_energy / TILE);
        if (d_channel.advance())
            apply_channel_change();
    }
    // Frozen, it keeps turning only with a frequency offset that is beyond doubt.
    if (m == mode::held && !d_was_held &&
        std::norm(d_gain.slope()[0]) < CERTAIN * d_gain.slope_variance())
        d_gain.constrain([](auto&, auto& slope) { slope = {}; });
    d_was_held = m == mode::held;
    d_gain.advance(double(count) / TILE);

    if (!finite)
        return { 0, 0, 0, false, passed };
    return { sums.rx_ac,
             std::min(sums.residual, sums.rx),
             passed ? sums.rx_ac : out_energy,
             transmitting && (heard || passed || sums.prediction > IDLE * calibrated),
             passed };
}

} // namespace gr::fdsic::kernel
