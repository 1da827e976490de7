#include "kernel/track/echo_profile.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

namespace {
constexpr double FAINTEST = 1e-5; // of the strongest path
constexpr double STEADY = 0.2;    // nepers a radian, by which a mover's speed may change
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

    complex operator[](int lag) const { return d_taps[bin_of(lag)]; }
    double power(int lag) const { return std::norm((*this)[lag]); }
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
    // Takes away factor·other, from one valley beside its peak to the other.
    void subtract_peak(const profile& other, int lag, complex factor)
    {
        int first = lag, last = lag;
        while (other.power(first - 1) < other.power(first))
            first--;
        while (other.power(last + 1) < other.power(last))
            last++;
        for (int k = first; k <= last; k++)
            d_taps[bin_of(k)] -= sample(factor * other[k]);
    }

private:
    spectrum d_taps = spectrum(BINS);
};

// Neighbouring movers share their gains and shapes in no fixed way, so each is read from
// the sum of all: a peak in the taps' velocity that turns steadily. It is taken from
// `held`. Here and below, level_db holds a power, and lags count from tx.
void list_movers(const channel& state,
                 int input,
                 const std::vector<float>& window,
                 profile& held,
                 std::vector<echo>& echoes)
{
    spectrum velocities(BINS), accelerations(BINS);
    std::vector<std::pair<int, profile>> shapes;
    for (size_t k = 0; k < state.motions.size(); k++) {
        const motion& m = state.motions[k];
        if (m.input != input || !m.shape)
            continue;
        add_scaled(velocities, m.shape->response(), state.gains.velocity(k));
        add_scaled(accelerations, m.shape->response(), state.gains.acceleration(k));
        shapes.emplace_back(k, profile(m.shape->response(), window));
    }
    if (shapes.empty())
        return;
    const profile velocity(velocities, window), acceleration(accelerations, window);
    Eigen::RowVectorXcd shares = Eigen::RowVectorXcd::Zero(state.gains.size());
    for (int lag = 1 - EARLY_TAPS; lag < LATE_TAPS - 1; lag++) {
        if (!velocity.peaks_at(lag))
            continue;
        for (const auto& [k, shape] : shapes)
            shares[k] = shape[lag];
        const complex rate = acceleration[lag] / velocity[lag];
        const double turn = rate.imag();
        if (!(std::abs(rate.real()) < STEADY * std::abs(turn) &&
              acceleration.power(lag) >
                  PLAUSIBLE * state.gains.acceleration_variance(shares)))
            continue;
        held.subtract_peak(velocity, lag, 1.0 / complex(0, turn));
        echoes.push_back({ input,
                           state.apparent_lag(input, lag),
                           velocity.peak_power(lag) / (turn * turn),
                           turn / (2 * M_PI) });
    }
}

void list_path(const channel& state, int input, std::vector<echo>& echoes)
{
    const per_band<float>& information = state.still.information()[input];
    const std::vector<float> window = band_window(information);
    double noise = 0; // of one tap, after that window
    for (int i = 0; i < BINS; i++)
        if (window[i] > 0)
            noise +=
                std::pow(window[i] / BINS, 2) * BAND_BINS / information[i / BAND_BINS];

    spectrum whole;
    state.response(input, 0, whole);
    profile held(whole, window);
    list_movers(state, input, window, held, echoes);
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
    // What is left beside a mover is mostly the error in its Doppler.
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
