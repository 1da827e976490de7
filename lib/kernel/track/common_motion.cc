#include "kernel/track/common_motion.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

// The strongest taps decide the common turn, and all but a few must agree.
constexpr int VOTING_TAPS = 11, DISSENTERS = 2;
constexpr float STEP = 0.25; // of what is found, each time
// Of the velocity: no single echo looks so much like a slide.
constexpr double SLIDE_EXPLAINS = 0.8;
constexpr double ROUGHLY = 3;         // nats: two frames that agree within half
constexpr double SLOWEST_TURN = 1e-6; // radians a frame
constexpr double SLOWEST_SLIDE =
    1e-4; // samples a frame: the echoes follow less with ease

float radians_of(int bin)
{
    return float(2 * M_PI / BINS) * (bin < BINS / 2 ? bin : bin - BINS);
}
} // namespace

void common_motion::delay(spectrum& response, spectrum* slope) const
{
    if (d_slide == 0)
        return;
    sample *h = response.data(), *v = slope ? slope->data() : nullptr;
    const sample* d = d_response.data();
    if (v)
        each(BINS, [=, slide = float(d_slide)](int i) {
            put(v, i, (at(v, i) + at(h, i) * cx{ 0, -slide * radians_of(i) }) * at(d, i));
        });
    each(BINS, [=](int i) { put(h, i, at(h, i) * at(d, i)); });
}

// Radians a tile. With `novel`, as that part of the prediction alone shows them.
double common_motion::turn_in(const predicted_frame& f,
                              const frame_fit& fit,
                              const sample* novel,
                              double bandwidth)
{
    d_run.clear();
    for (int t = 0; (t + 1) * TILE <= f.count; t++) {
        tile_fit tile = fit.tiles[t];
        if (novel) {
            tile.sums.prediction = energy(novel + t * TILE, TILE);
            tile.sums.cross = correlation(f.residual + t * TILE, novel + t * TILE, TILE);
        }
        if (f.is_audible(tile))
            d_run.add(tile, t);
    }
    return d_run.take_turn(bandwidth);
}

void common_motion::watch_tiles(const predicted_frame& f,
                                const frame_fit& fit,
                                const tx_spectrum& bands)
{
    double turn = turn_in(f, fit, nullptr, bands.usual_bandwidth) / TILE;
    if (turn != 0 && f.new_part) // it may be a remote station's preamble
        turn = turn_in(f, fit, f.new_part(), bands.usual_bandwidth) / TILE;
    // Frames in a row must agree beyond their own scatter, which a step in phase or phase
    // noise does not.
    if (!(turn * d_turns.sum > 0))
        d_turns = {};
    if (turn == 0)
        return;
    d_turns.frames++, d_turns.sum += turn, d_turns.squares += turn * turn;
    const double mean = d_turns.sum / d_turns.frames,
                 scatter = std::max(1 - mean * d_turns.sum / d_turns.squares, 1e-6);
    // A fast turn spoils what is learnt meanwhile, and no phase noise resembles it.
    const bool fast = std::abs(mean) * f.count > (bands.is_narrow() ? 1 : 0.1);
    if ((d_turns.frames - 1) * -std::log(scatter) > (fast ? ROUGHLY : CERTAIN))
        d_pending_turn = mean, d_turns = {};
}

float common_motion::common_turn(const std::vector<tap_array>& taps,
                                 const std::vector<moving_echoes>& moving,
                                 const per_band<float>& sounded)
{
    // Motion is measured only in tx's bands, so the rest of a tap would dilute its turn.
    const auto in_band = [&](const tap_array& whole) {
        tap_array part;
        d_transform.to_bins(whole, d_channel);
        each(BINS, [&sounded, h = d_channel.data()](int i) {
            put(h, i, at(h, i) * sounded[i / BAND_BINS]);
        });
        d_transform.to_taps(d_channel, part);
        return part;
    };
    std::vector<std::pair<float, float>> votes; // power, and radians a frame
    for (size_t a = 0; a < taps.size(); a++) {
        const tap_array value = in_band(taps[a]),
                        velocity = in_band(moving[a].velocity());
        for (int i = 0; i < TAPS; i++) {
            const float power = value[i].norm() + 1e-30f;
            votes.emplace_back(power, (velocity[i] * value[i].conj()).im / power);
        }
    }
    const auto first = votes.begin();
    std::nth_element(first, first + VOTING_TAPS, votes.end(), std::greater());
    // The strongest path alone may take back a turn, which a fault may have suggested.
    const float strongest = std::max_element(first, first + VOTING_TAPS)->second;
    const float held = d_turn * d_frame;
    if (strongest * held < 0 && std::abs(strongest) > std::abs(held) / 2)
        return std::clamp(strongest, -2 * std::abs(held), 2 * std::abs(held));
    std::sort(
        first, first + VOTING_TAPS, [](auto a, auto b) { return a.second < b.second; });
    return std::clamp(
        0.0f, votes[DISSENTERS].second, votes[VOTING_TAPS - 1 - DISSENTERS].second);
}

float common_motion::common_slide(const std::vector<tap_array>& taps,
                                  const std::vector<moving_echoes>& moving,
                                  const tx_spectrum& bands)
{
    // Least squares for velocity = (turn − slide·frequency)·j·channel, in tx's bands.
    matrix<2> normal(2, 2), moments(2, 1);
    double velocity = 0;
    d_derivatives.resize(taps.size());
    for (size_t a = 0; a < taps.size(); a++) {
        d_transform.to_bins(taps[a], d_channel);
        d_transform.to_bins(moving[a].velocity(), d_velocity);
        for (int i = 0; i < BINS; i += 8) {
            const double weight = bands.band_product(i / BAND_BINS, a, a).real(),
                         f = -radians_of(i);
            const double power = weight * std::norm(d_channel[i]);
            const double turn = weight * (d_velocity[i] * std::conj(d_channel[i])).imag();
            normal(0, 0) += power, normal(1, 0) += power * f,
                normal(1, 1) += power * f * f;
            moments(0) += turn, moments(1) += turn * f;
            velocity += weight * std::norm(d_velocity[i]);
        }
        each(BINS, [h = d_channel.data()](int i) {
            put(h, i, at(h, i) * cx{ 0, -radians_of(i) });
        });
        d_transform.to_taps(d_channel, d_derivatives[a]);
    }
    const double slide = normal.solve(moments)(1).real();
    const double by_turn = std::norm(moments(0)) / normal(0, 0).real();
    const bool plain =
        normal.inverse_form(moments) - by_turn > SLIDE_EXPLAINS * (velocity - by_turn);
    // Once there is a slide, what echoes add to this averages out.
    return plain && std::abs(slide) > SLOWEST_SLIDE ? slide
           : d_slide != 0                           ? slide / 32
                                                    : 0;
}

void common_motion::take_over(const std::vector<tap_array>& taps,
                              std::vector<moving_echoes>& moving,
                              const tx_spectrum& bands,
                              const per_band<float>& sounded)
{
    const float turn = STEP * common_turn(taps, moving, sounded);
    // A narrow tx cannot tell a slide from a turn, and hardly feels one.
    const float slide = bands.is_narrow() ? 0 : STEP * common_slide(taps, moving, bands);
    if (!std::isfinite(turn + slide) || (turn == 0 && slide == 0))
        return;
    d_derivatives.resize(taps.size());
    for (size_t a = 0; a < taps.size(); a++) {
        tap_array common;
        each(TAPS, [=, &common, &h = taps[a], &derivative = d_derivatives[a]](int i) {
            common.set(i, h[i] * cx{ 0, turn } + derivative[i] * slide);
        });
        moving[a].remove_velocity(common);
    }
    d_pending_turn += turn / d_frame, d_slide += slide;
}

int common_motion::advance(double samples)
{
    // The taps stand for the middle of the frame, so a new frequency counts from there.
    const double more = std::exchange(d_pending_turn, 0);
    gain *=
        std::polar(1.0, d_turn * samples + more * std::min<double>(samples, d_frame) / 2);
    d_turn = std::abs(d_turn + more) * d_frame < SLOWEST_TURN ? 0 : d_turn + more;
    if (d_slide == 0)
        return 0;
    d_delay += d_slide * samples / d_frame;
    const int whole = std::clamp<double>(d_delay, -TAPS, TAPS);
    d_delay -= whole;
    const double step = -2 * M_PI * d_delay / BINS;
    fill_phasor(d_response.data(), BINS / 2, 1, step);
    fill_phasor(&d_response[BINS / 2], BINS / 2, std::polar(1.0, -step * BINS / 2), step);
    return -whole;
}

} // namespace gr::fdsic::kernel
