#include "kernel/basis/transmitter.h"

#include <utility>

namespace gr::fdsic::kernel {

namespace {
// The polynomials serve up to this far above the power that they were scaled for.
constexpr float HEADROOM = 16;
constexpr float SPIKE = 1e4; // times the frame's typical power: no signal, but damage

// The first phase, less the part of s that a Gaussian tx passes linearly.
amplifier_weights first_distortion(const amplifier_weights& w)
{
    amplifier_weights part;
    part.whole = w.whole;
    part.whole[0] -= w.linear;
    return part;
}
} // namespace

void transmitter::begin(const sample* tx, int count, bool tracking)
{
    d_count = count, d_tx = tx;
    d_has_sent = d_has_novel = d_rescaled = false;
    const auto [total, peaks] = sums(span(), [=, bar = d_peak_bar * d_unit_power](int i) {
        const float power = at(tx, i).norm();
        return std::array{ power,
                           power > bar && i >= BEFORE + count / 24 &&
                                   i < BEFORE + count - count / 24
                               ? 1.0f
                               : 0.0f };
    });
    if (!(total <= HEADROOM * d_unit_power * span())) {
        std::vector<float> powers;
        for (int i = 0; i < span(); i++)
            if (is_usable(tx[i], 1e15f) && std::norm(tx[i]) > 0)
                powers.push_back(std::norm(tx[i]));
        // A burst is longer than this, and a spike shorter.
        const auto high = powers.begin() + std::min<size_t>(16, powers.size() / 2);
        std::nth_element(powers.begin(), high, powers.end(), std::greater());
        const float limit = SPIKE * std::max(powers.empty() ? 0 : *high, d_unit_power);
        for (int i = 0; i < span(); i++)
            d_clean[i] = is_usable(tx[i], 1e15f) && std::norm(tx[i]) <= limit ? tx[i] : 0;
        d_tx = d_clean.data();
    }

    // Blocks are weighted by their energy, so that gaps do not count.
    constexpr int BLOCK = 256;
    double weighted = 0, sum = 0;
    for (int i = 0; i < count; i += BLOCK) {
        const int length = std::min(BLOCK, count - i);
        const double block = energy(d_tx + BEFORE + i, length);
        weighted += block * block / length, sum += block;
    }
    d_level = sum / count;
    // Damage to tx is over within two frames, and a louder signal is not.
    const bool loud = weighted > HEADROOM * d_unit_power * sum && count >= SHORTEST_FRAME;
    d_loud_frames = std::max(d_loud_frames + (loud ? 1 : -1.0f / 1024), 0.0f);
    d_too_loud = loud && d_unit_power > 0 && (d_loud_frames < 2.5f || held);
    if (loud && !d_too_loud) {
        d_rescaled = d_unit_power > 0, d_unit_power = weighted / sum, d_loud_frames = 0;
        make_linear();
        d_repetition.search_soon();
    }
    // The bar settles where one frame in `d_peak_rarity` passes it.
    d_has_rare_peak = peaks > 0 && !(loud && !d_too_loud);
    if (d_has_rare_peak)
        d_peak_bar *= 1.04f, d_peak_rarity = std::min(d_peak_rarity * 1.02f + 2, 1024.0f);
    else if (is_active())
        d_peak_bar = std::max(d_peak_bar * (1 - 0.04f / d_peak_rarity), LOWEST_PEAK);
    if (tracking)
        d_repetition.push(d_tx, count, bandwidth);
}

bool transmitter::has_constant_envelope() const
{
    const auto [spread] = sums(d_count, [x = d_tx + BEFORE, unit = 1 / d_level](int i) {
        const float excess = at(x, i).norm() * unit - 1;
        return std::array{ excess * excess };
    });
    return spread < 1e-3 * d_count;
}

void transmitter::make_linear()
{
    weights = {}, weights.whole[0] = weights.linear = 1, image = {};
    set_edge({}, {});
}

void transmitter::advance(double samples)
{
    image.phase = std::remainder(image.phase + image.turn * samples, 2 * M_PI);
}

void transmitter::set_edge(const edge_weights& first, const edge_weights& second)
{
    back_response(1, second, d_back);
    if ((d_has_first_edge = first != edge_weights{}))
        back_response(0, first, d_first_edge);
}

void transmitter::form(const amplifier_weights& w,
                       const taper& window,
                       bool new_part,
                       spectrum& out)
{
    if (d_has_first_edge)
        form_phases(first_distortion(w), window, new_part, d_back, d_distortion);
    form_phases(w, window, new_part, d_back, out);
    if (d_has_first_edge)
        each(BINS,
             [sum = out.data(),
              more = d_distortion.data(),
              response = d_first_edge.data()](int i) {
                 put(sum, i, at(sum, i) + at(more, i) * at(response, i));
             });
}

// Leaves the first phase of the signal in d_whole.
void transmitter::form_phases(const amplifier_weights& w,
                              const taper& window,
                              bool new_part,
                              const spectrum& back,
                              spectrum& out)
{
    const bool two_phases = w.half != decltype(w.half){};
    d_input.send(
        w, window.weight.data(), d_whole.data(), two_phases ? d_half.data() : nullptr);
    if (new_part && d_repetition.earlier()) {
        d_earlier_input->send(
            w, window.weight.data(), d_other.data(), two_phases ? out.data() : nullptr);
        const auto halve = [this](spectrum& now, const spectrum& before) {
            each(span(), [a = now.data(), b = before.data()](int i) {
                put(a, i, (at(a, i) - at(b, i)) * 0.5f);
            });
        };
        halve(d_whole, d_other);
        if (two_phases)
            halve(d_half, out);
    }
    std::fill(d_whole.begin() + span(), d_whole.end(), 0);
    forward_fft(d_whole, out);
    if (!two_phases)
        return;
    std::fill(d_half.begin() + span(), d_half.end(), 0);
    forward_fft(d_half, d_other);
    each(BINS, [sum = out.data(), half = d_other.data(), response = back.data()](int i) {
        put(sum, i, at(sum, i) + at(half, i) * at(response, i));
    });
}

const spectrum& transmitter::sent()
{
    if (!std::exchange(d_has_sent, true)) {
        d_tx_window.shape_for_tx(d_count);
        load(image.gain);
        form(weights, d_tx_window, false, d_sent);
    }
    return d_sent;
}

const spectrum& transmitter::novel()
{
    const bool same = !d_repetition.earlier() && !is_narrow();
    sent();
    if (!std::exchange(d_has_novel, true)) {
        d_rx_window.shape_for_rx(d_count);
        // A flat window's leakage would pass for information that a narrow tx lacks.
        if (is_narrow())
            d_round_window.shape(0, span(), span() * 3 / 8);
        const taper& window = is_narrow() ? d_round_window : d_tx_window;
        load_earlier();
        if (!same)
            form(weights, window, true, d_novel);
        const auto [under_rx] =
            sums(d_count,
                 [s = &d_whole[BEFORE],
                  under = &d_rx_window.weight[BEFORE],
                  own = &window.weight[BEFORE]](int i) {
                     return std::array{ at(s, i).norm() * under[i] / own[i] };
                 });
        d_share = under_rx / (energy(d_whole.data(), span()) + 1e-30f);
    }
    return same ? d_sent : d_novel;
}

const spectrum& transmitter::new_part()
{
    const spectrum& correlated = novel();
    if (!is_narrow())
        return correlated;
    form(weights, d_tx_window, true, d_sum);
    return d_sum;
}

float transmitter::share()
{
    novel();
    return d_share;
}

void transmitter::regressor(const amplifier_weights& unit, spectrum& out)
{
    novel();
    form(unit, d_rx_window, true, out);
}

void transmitter::edge_regressors(bool second_phase, spectrum* out)
{
    amplifier_weights phase;
    if (second_phase)
        phase.half = weights.half;
    else
        phase = first_distortion(weights);
    novel();
    std::fill(d_sum.begin(), d_sum.end(), 1);
    form_phases(phase, d_rx_window, true, d_sum, d_step);
    for (int term = 0; term < EDGE_TERMS; term++) {
        edge_weights unit{};
        unit[term] = 1;
        back_response(0, unit, out[term]);
        each(BINS, [bins = out[term].data(), half = d_step.data()](int i) {
            put(bins, i, at(bins, i) * at(half, i));
        });
    }
}

// The image goes through the amplifier too, so this is a derivative: by the real and the
// imaginary part of its gain, of which the share that is linear in the gain is kept.
void transmitter::image_regressor(spectrum& out)
{
    constexpr float STEP = 0.01;
    novel();
    std::fill(out.begin(), out.end(), 0);
    const sample steps[] = { STEP, { 0, STEP }, 0 };
    const sample factors[] = { 1, { 0, -1 }, { -1, 1 } };
    for (int k = 0; k < 3; k++) {
        load(image.gain + steps[k]);
        load_earlier();
        form(weights, d_rx_window, true, d_step);
        each(BINS,
             [sum = out.data(), s = d_step.data(), f = cx(factors[k] / (2 * STEP))](
                 int i) { put(sum, i, at(sum, i) + at(s, i) * f); });
    }
}

void transmitter::load(sample image_gain)
{
    const auto first = std::polar(1.0, image.phase - BEFORE * image.turn) *
                       std::complex<double>(image_gain);
    d_first_image = sample(first);
    if (image.turn != 0)
        fill_phasor(d_image_gain.data(), span(), first, image.turn);
    load_into(d_input, d_tx);
}

void transmitter::load_earlier()
{
    if (!d_repetition.earlier())
        return;
    if (!d_earlier_input)
        d_earlier_input = std::make_unique<amplifier_input>();
    load_into(*d_earlier_input, d_repetition.earlier());
}

void transmitter::load_into(amplifier_input& input, const sample* tx) const
{
    const sample* turning = image.turn != 0 ? d_image_gain.data() : nullptr;
    input.load(tx, scale(), d_first_image, turning, span());
}

float transmitter::new_share(int first, int count) const
{
    const sample *tx = d_tx + BEFORE + first, *earlier = d_repetition.earlier();
    if (!earlier)
        return 1;
    const auto [changed, all] = sums(count, [=, then = earlier + BEFORE + first](int i) {
        return std::array{ (at(tx, i) - at(then, i)).norm(),
                           at(tx, i).norm() + at(then, i).norm() };
    });
    return std::min((changed + 1e-30f) / (all + 1e-30f), 1.0f);
}

void transmitter::new_samples(sample* out) const
{
    const sample *tx = d_tx + BEFORE, *earlier = d_repetition.earlier();
    const float unit = scale();
    if (earlier)
        each(d_count, [=](int i) {
            put(out, i, (at(tx, i) - at(earlier + BEFORE, i)) * (unit / 2));
        });
    else
        each(d_count, [=](int i) { put(out, i, at(tx, i) * unit); });
}

} // namespace gr::fdsic::kernel
