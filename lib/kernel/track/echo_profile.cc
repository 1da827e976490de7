#include "kernel/track/echo_profile.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double FAINTEST = 1e-5; // of the strongest path
constexpr size_t MOST = 32;
constexpr float SOUNDED = 1e-2; // of the information in the best band

// The widest run of bands that tx has sounded, rounded off. Sharp edges or several runs
// would have sidelobes that pass for echoes.
std::vector<float> band_window(const per_band<float>& information)
{
    const float least =
        SOUNDED * *std::max_element(information.begin(), information.end());
    int first = 0, widest = 0;
    for (int start = BANDS / 2; start < BANDS / 2 + BANDS; start++) {
        int run = 0;
        while (run < BANDS && information[(start + run) % BANDS] > least)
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

class profile
{
public:
    profile(spectrum response, const std::vector<float>& window)
    {
        for (int i = 0; i < BINS; i++)
            response[i] *= window[i] / BINS;
        inverse_fft(response, d_taps);
    }

    double power(int lag) const { return std::norm(d_taps[bin_of(lag)]); }
    bool peaks_at(int lag) const
    {
        return power(lag) > power(lag - 1) && power(lag) >= power(lag + 1);
    }
    // Of the parabola through the logarithms: the peak lies between two taps.
    double peak_power(int lag) const
    {
        const auto level = [&](int k) { return std::log(power(lag + k) + 1e-30); };
        const double curve = 2 * level(0) - level(-1) - level(1);
        return std::exp(level(0) +
                        std::pow(level(1) - level(-1), 2) / (8 * curve + 1e-9));
    }

private:
    spectrum d_taps = spectrum(BINS);
};

// With powers in level_db, and lags counted from tx, for now.
void list_path(const channel& state, int input, std::vector<echo>& echoes)
{
    const per_band<float>& information = state.still.information()[input];
    const std::vector<float> window = band_window(information);
    double noise = 0; // of one tap, after that window
    for (int i = 0; i < BINS; i++)
        if (window[i] > 0)
            noise +=
                std::pow(window[i] / BINS, 2) * BAND_BINS / information[i / BAND_BINS];

    spectrum still;
    state.response(input, 0, still);
    for (size_t k = 0; k < state.motions.size(); k++) {
        const std::optional<echo_shape>& shape = state.motions[k].shape;
        const double doppler = state.gains.doppler(k);
        if (state.motions[k].input != input || !shape || doppler == 0)
            continue;
        const profile own(shape->response(), window);
        int lag = shape->lag();
        for (int other = shape->first_lag(); other < shape->first_lag() + shape->SIZE;
             other++)
            lag = own.power(other) > own.power(lag) ? other : lag;
        // What turns is the velocity over the Doppler. A slow turn is too uncertain for
        // that.
        const complex turning = state.gains.velocity(k) / complex(0, doppler);
        const double power = std::norm(turning) * own.peak_power(lag);
        if (!(power < 4 * profile(still, window).power(lag) +
                          4 * std::norm(state.gains.value(k))))
            continue;
        add_scaled(still, shape->response(), -turning);
        echoes.push_back(
            { input, state.apparent_lag(input, lag), power, doppler / (2 * M_PI) });
    }
    const profile held(still, window);

    for (int lag = 1 - EARLY_TAPS; lag < LATE_TAPS - 1; lag++) {

        if (held.peaks_at(lag) && held.power(lag) > CERTAIN * noise)
            echoes.push_back(
                { input, state.apparent_lag(input, lag), held.peak_power(lag), 0 });
    }
}
} // namespace

std::vector<echo> list_echoes(const channel& state)
{
    std::vector<echo> echoes;
    for (int a = 0; a < state.inputs() && state.is_known(); a++)
        list_path(state, a, echoes);
    std::sort(echoes.begin(), echoes.end(), [](auto& a, auto& b) {
        return a.level_db > b.level_db;
    });
    // A mover's shape may be shared with a weaker one, or with a still part, beside it.
    for (size_t k = 0; k < echoes.size(); k++)
        if (const echo e = echoes[k]; e.doppler != 0)
            echoes.erase(std::remove_if(echoes.begin() + k + 1,
                                        echoes.end(),
                                        [=](auto& o) {
                                            return o.input == e.input &&
                                                   std::abs(o.lag - e.lag) <= 2;
                                        }),
                         echoes.end());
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
