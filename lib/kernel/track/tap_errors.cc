#include "kernel/track/tap_errors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr float INDEPENDENT_SAMPLES = 16;
// Bands with less than this share of the usual information are followed more slowly,
// since dividing by it would fill every tap with their noise.
constexpr double FAINT = 0.1;
constexpr double SURPRISING = 2.5; // the mean of 15 innovations: 1e-5 by chance
constexpr float NEW_ECHO = 100;    // times the variance of a tap's error
constexpr float RESOLUTION = float(BINS) / TAPS; // bins that the taps cannot tell apart

// out += scale·factor[band]·in, band by band.
void add_by_band(sample* out, const sample* in, const band_values& factor, double scale)
{
    vectorised([=, &factor] {
        for (int band = 0; band < BANDS; band++)
            loop(BAND_BINS,
                 [=, f = cx(factor.re[band] * scale, factor.im[band] * scale)](int k) {
                     const int i = band * BAND_BINS + k;
                     put(out, i, at(out, i) + at(in, i) * f);
                 });
    });
}
} // namespace

tap_errors::tap_errors(int inputs)
    : d_inputs(inputs),
      d_gradient(inputs, spectrum(BINS)),
      d_information(inputs * inputs),
      d_inverse(d_information.size()),
      d_measured(inputs)
{
}

bool tap_errors::add(const tx_spectrum& bands,
                     const evidence& frame,
                     int count,
                     float frames)
{
    const float kept = d_frames > 0;
    d_frames += frames;
    d_samples = kept * d_samples + count;
    d_independent = kept * d_independent + bands.bandwidth * count;
    for (int a = 0; a < d_inputs; a++)
        each(BINS,
             [=, sum = d_gradient[a].data(), now = frame.gradient[a].data()](int i) {
                 put(sum, i, at(sum, i) * kept + at(now, i));
             });
    for (int band = 0; band < BANDS; band++) {
        const double weight = frame.noise.weight[band];
        d_occupied[band] = (kept && d_occupied[band]) || bands.occupied[band];
        for (int a = 0; a < d_inputs; a++) {
            for (int b = 0; b < d_inputs; b++) {
                band_values& sum = d_information[a * d_inputs + b];
                sum.set(band,
                        sum[band] * kept +
                            bands.band_product(band, a, b) * (weight / BAND_BINS));
            }
        }
        d_surprise[band] += (frame.band_surprise[band] - d_surprise[band]) / 8;
        const float filled = std::max(2 * bands.band_bins[band], RESOLUTION / 2);
        d_peak[band] = kept * d_peak[band] + weight * bands.band_power[band] / filled;
    }
    return d_independent >= INDEPENDENT_SAMPLES;
}

per_band<float> tap_errors::unsounded() const
{
    // A soft edge keeps the correction near the taps that it is for.
    constexpr int EDGE = 4; // bands
    per_band<float> result;
    for (int band = 0; band < BANDS; band++) {
        float nearest = 0;
        for (int k = 1 - EDGE; k < EDGE; k++)
            nearest = std::max(nearest,
                               std::min(4 * d_sounded[(band + k + BANDS) % BANDS], 1.0f) *
                                   (1 - std::abs(k) / float(EDGE)));
        result[band] = 1 - nearest;
    }
    return result;
}

void tap_errors::allow_for(const std::vector<spectrum>& step)
{
    for (int a = 0; a < d_inputs; a++)
        for (int b = 0; b < d_inputs; b++)
            add_by_band(d_gradient[a].data(),
                        step[b].data(),
                        d_information[a * d_inputs + b],
                        -1);
}

// Of the information with `loading` on its diagonal, by Gauss-Jordan in all bands at
// once. It is zero where a band is not `heeded`.
void tap_errors::invert(const per_band<double>& loading, const per_band<double>& heeded)
{
    const int m = d_inputs;
    const auto update = [](band_values& values, auto function) {
        each(BANDS, [=, &values](int i) { values.set(i, function(values[i], i)); });
    };
    using value = parts<double>;
    d_inverse = d_information;
    for (int a = 0; a < m; a++)
        update(d_inverse[a * m + a], [&](value v, int i) {
            return v + value{ loading[i], 0 };
        });
    for (int p = 0; p < m; p++) {
        band_values* const row = &d_inverse[p * m];
        per_band<double> scale;
        update(row[p], [&](value v, int i) {
            scale[i] = heeded[i] / (std::abs(v.re) + 1e-100);
            return value{ 1, 0 };
        });
        for (int b = 0; b < m; b++)
            update(row[b], [&](value v, int i) { return v * scale[i]; });
        for (int a = 0; a < m; a++) {
            if (a == p)
                continue;
            const band_values factor = d_inverse[a * m + p];
            d_inverse[a * m + p] = {};
            for (int b = 0; b < m; b++)
                update(d_inverse[a * m + b],
                       [&](value v, int i) { return v - factor[i] * row[b][i]; });
        }
    }
}

// A short filter over the taps that passes the bands that tx sounds, at unit gain.
moving_echoes::band_filter tap_errors::design_passband()
{
    constexpr int REACH = moving_echoes::REACH;
    static const auto window = [] {
        std::array<sample, 2 * REACH + 1> weights;
        for (int lag = -REACH; lag <= REACH; lag++) // each band stands for its middle
            weights[REACH + lag] = std::polar(
                0.5 + 0.5 * std::cos(M_PI * lag / (REACH + 2)), M_PI * lag / BANDS);
        return weights;
    }();
    std::copy(d_sounded.begin(), d_sounded.end(), d_band_gain.begin());
    inverse_fft(d_band_gain, d_band_lags);
    moving_echoes::band_filter taps;
    float gain = 1e-30; // over those bands, times their number
    for (int lag = -REACH; lag <= REACH; lag++) {
        const sample ideal = d_band_lags[(lag + BANDS) % BANDS];
        taps[REACH + lag] = ideal * window[REACH + lag];
        gain += std::norm(ideal) * std::abs(window[REACH + lag]);
    }
    for (sample& tap : taps)
        tap *= d_band_lags[0].real() / gain;
    return taps;
}

// inverse·information·inverse = inverse − loading·inverse²
double tap_errors::variance(int input, const per_band<double>& loading) const
{
    const band_values* row = &d_inverse[input * d_inputs];
    double total = sums(BANDS, [=](int i) { return std::array{ row[input].re[i] }; })[0];
    for (int b = 0; b < d_inputs; b++)
        total -= sums(BANDS, [=, &loading](int i) {
            return std::array{ loading[i] * row[b][i].norm() };
        })[0];
    return std::max(total, 0.0) * (1 + FAINT) * (1 + FAINT) / BANDS;
}

const std::vector<moving_echoes::measurement>& tap_errors::take()
{
    const int m = d_inputs;
    const bool narrow = d_independent < NARROW * d_samples;
    per_band<double> level{};
    double weighted = 0, total = 1e-30;
    for (int band = 0; band < BANDS; band++) {
        for (int a = 0; a < m; a++)
            level[band] += d_information[a * m + a].re[band] / m;
        if (!d_occupied[band])
            continue;
        weighted += level[band] * std::max<double>(level[band], d_peak[band] / m / 1.5);
        total += level[band];
    }
    const double usual = weighted / total + 1e-30;
    per_band<double> loading, heeded;
    for (int band = 0; band < BANDS; band++) {
        d_sounded[band] +=
            (d_occupied[band] - d_sounded[band]) / std::min(d_measurements + 1, 32);
        // Distortion must not lead, since its errors are as much the amplifier's as the
        // channel's. Next to tx's bands an error may have leaked from them, and run away.
        const bool beside =
            d_occupied[(band + 1) % BANDS] || d_occupied[(band + BANDS - 1) % BANDS];
        heeded[band] =
            d_occupied[band] || !(narrow || beside || level[band] > FAINT * usual);
        // A line is denser than its band's mean, and must not overshoot.
        const double extra = std::max(d_peak[band] / m / 1.5 - level[band], 0.0);
        // A band may also seem noisy for its own error, which would then run away.
        const double proven = d_surprise[band] - SURPRISING;
        const double faint =
            std::min(FAINT * usual,
                     proven > 0 ? level[band] * (FAINT + SURPRISING / proven) : usual);
        loading[band] = extra + faint;
    }
    invert(loading, heeded);
    const moving_echoes::band_filter passband = design_passband();
    d_measurements = std::min(d_measurements + 1, 32);
    d_usual_level += (usual - d_usual_level) / d_measurements;
    for (int a = 0; a < m; a++) {
        std::fill(d_scratch.begin(), d_scratch.end(), 0);
        for (int b = 0; b < m; b++)
            add_by_band(
                d_scratch.data(), d_gradient[b].data(), d_inverse[a * m + b], 1 + FAINT);
        auto& measured = d_measured[a];
        d_transform.to_taps(d_scratch, measured.error);
        measured.variance = variance(a, loading) + 1e-25;
        measured.passband = passband;
        measured.bandwidth = d_independent / d_samples;
        // A new echo raises the residual too, but stands out of it.
        float peak = 0;
        for (int i = 0; !narrow && usual < d_usual_level / 2 && i < TAPS; i++)
            peak = std::max(peak, measured.error[i].norm());
        measured.trust = peak > NEW_ECHO * measured.variance
                             ? 1
                             : std::min(usual / d_usual_level, 1.0);
        measured.frames = d_frames;
    }
    clear();
    return d_measured;
}

} // namespace gr::fdsic::kernel
