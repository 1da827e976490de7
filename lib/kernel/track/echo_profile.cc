#include "kernel/track/echo_profile.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double FAINTEST = 1e-5; // of the strongest path
constexpr size_t MOST = 32;

// The widest run of bands that tx has sounded, rounded off. Sharp edges or several runs
// would have sidelobes that pass for echoes.
std::vector<float> band_window(const per_band<bool>& known)
{
    int first = 0, widest = 0;
    for (int start = BANDS / 2; start < BANDS / 2 + BANDS; start++) {
        int run = 0;
        while (run < BANDS && known[(start + run) % BANDS])
            run++;
        if (run > widest)
            first = start, widest = run;
    }
    std::vector<float> window(BINS);
    for (int i = 0; i < widest * BAND_BINS; i++) {
        const double angle = 2 * M_PI * (i + 0.5) / (widest * BAND_BINS);
        window[(first * BAND_BINS + i) % BINS] =
            0.42 - 0.5 * std::cos(angle) + 0.08 * std::cos(2 * angle);
    }
    return window;
}

void limit_band(tap_array& taps, const std::vector<float>& window)
{
    tap_transform transform;
    spectrum bins(BINS);
    transform.to_bins(taps, bins);
    for (int i = 0; i < BINS; i++)
        bins[i] *= window[i];
    transform.to_taps(bins, taps);
}

bool is_peak(const tap_array& taps, int i)
{
    return taps[i].norm() > taps[i - 1].norm() && taps[i].norm() >= taps[i + 1].norm();
}

bool is_flank(const tap_array& taps, int i)
{
    return std::max(taps[i - 1].norm(), taps[i + 1].norm()) > taps[i].norm();
}

// Of the parabola through the logarithms: the peak lies between two taps.
double peak_power(const tap_array& taps, int i)
{
    const auto level = [&](int k) { return std::log(taps[i + k].norm() + 1e-30); };
    const double curve = 2 * level(0) - level(-1) - level(1);
    return std::exp(level(0) + std::pow(level(1) - level(-1), 2) / (8 * curve + 1e-9));
}
} // namespace

std::vector<echo> list_echoes(const channel_tracker& tracker, const tx_spectrum& bands)
{
    const std::vector<float> window = band_window(tracker.still().known());
    double gain = 0;
    for (const float weight : window)
        gain += weight / BINS;
    // Of one tap, after that window.
    const double noise = tracker.still().expected_error(bands) * gain / bands.mean_power /
                         (tracker.still().end_tap() - tracker.still().first_tap());

    std::vector<echo> echoes; // with powers in level_db, and taps in lag, for now
    for (int a = 0; a < bands.inputs(); a++) {
        const moving_echoes& moving = tracker.moving(a);
        tap_array taps, velocity = moving.velocity();
        tracker.total_taps(a, taps);
        limit_band(taps, window), limit_band(velocity, window);
        for (int i = 1; i + 1 < TAPS; i++) {
            if (!moving.is_moving(i) || !is_peak(velocity, i))
                continue;
            // What is left of a slide moves the flanks of each path.
            if (tracker.is_sliding() && is_flank(taps, i))
                continue;
            // What turns is the velocity over the Doppler, and is no more than is there.
            const double speed = peak_power(velocity, i), turn = moving.doppler(i);
            const double power =
                std::min<double>(speed / (turn * turn + 1e-30), 4 * taps[i].norm());
            echoes.push_back(
                { a,
                  i,
                  power,
                  std::copysign(std::sqrt(speed / power), turn) / (2 * M_PI) });
        }
        const size_t movers = echoes.size();
        for (int i = 1; i + 1 < TAPS; i++) {
            const auto accounts_for_it = [&](const echo& e) {
                return e.input == a && std::abs(e.lag - i) <= 1 &&
                       3 * e.level_db > taps[i].norm();
            };
            if (is_peak(taps, i) && taps[i].norm() > CERTAIN * noise &&
                std::none_of(echoes.begin(), echoes.begin() + movers, accounts_for_it))
                echoes.push_back({ a, i, peak_power(taps, i), 0 });
        }
    }
    std::sort(echoes.begin(), echoes.end(), [](auto& a, auto& b) {
        return a.level_db > b.level_db;
    });
    while (echoes.size() > MOST ||
           (!echoes.empty() && !(echoes.back().level_db > FAINTEST * echoes[0].level_db)))
        echoes.pop_back();
    for (auto e = echoes.rbegin(); e != echoes.rend(); ++e)
        e->lag -= echoes[0].lag,
            e->level_db = 10 * std::log10(e->level_db / echoes[0].level_db);
    std::sort(echoes.begin(), echoes.end(), [](auto& a, auto& b) {
        return std::pair(a.input, a.lag) < std::pair(b.input, b.lag);
    });
    return echoes;
}

} // namespace gr::fdsic::kernel
