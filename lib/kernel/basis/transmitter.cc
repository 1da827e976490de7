#include "kernel/basis/transmitter.h"

#include "kernel/basis/look_ahead.h"

namespace gr::fdsic::kernel {

bool transmitter::take(const sample* tx, int count, bool may_rescale)
{
    const int span = BEFORE + count + AFTER;
    d_fresh = d_count == 0 ? span : count;
    const bool regular =
        !std::exchange(d_rewritten, false) && (count < FRAME || d_count == FRAME);
    d_count = count;
    sample* fresh = roll(d_now.tx, d_fresh);
    std::copy_n(tx + span - d_fresh, d_fresh, fresh);
    skip(count);
    if (d_carrier.turn != 0)
        mix(BINS - d_fresh, d_fresh, d_carrier);
    const bool rescaled = d_level.take(fresh, d_fresh, may_rescale);
    d_unamplified = regular && !rescaled ? d_fresh : BINS;
    if (rescaled) {
        d_curve = amplifier_curve(), d_image = d_tuning;
        d_repetition.search_soon();
    }
    d_power = energy(samples() + END - count, count) / count;
    return rescaled;
}

void transmitter::send(float bandwidth, look_ahead* ahead)
{
    const int first = BINS - d_fresh;
    const bool continued = d_repeated;
    if (continued)
        roll(d_earlier.tx, d_fresh);
    d_repeated =
        d_repetition.push(samples() + first, d_fresh, bandwidth, &d_earlier.tx[first]);
    if (d_repeated && !continued)
        std::transform(samples(), samples() + first, d_earlier.tx.begin(), std::negate());
    if (d_repeated)
        d_earlier.amplify(setting(), continued ? d_unamplified : BINS);
    if (!(ahead && d_count == FRAME && ahead->complete(d_now, setting())))
        d_now.amplify(setting(), d_unamplified), d_now.transform();
}

void transmitter::rewrite(const sample* tx, int first, int count)
{
    std::copy_n(tx, count, &d_now.tx[first]);
    d_level.clean(&d_now.tx[first], count);
    mix(first, count, d_carrier), d_rewritten = true;
}

void transmitter::skip(double samples)
{
    for (iq_image* turning : { &d_image, &d_tuning, &d_carrier })
        turning->phase =
            std::remainder(turning->phase + turning->turn * samples, 2 * M_PI);
}

void transmitter::mix(int first, int count, const iq_image& carrier)
{
    sample phasor[BINS];
    fill_phasor(phasor, count, carrier.phasor(first), carrier.turn);
    each(count, [x = &d_now.tx[first], p = &phasor[0]](int i) {
        put(x, i, at(x, i) * at(p, i));
    });
}

void transmitter::retune(double turn)
{
    mix(0, BINS, { 0, 0, turn });
    d_carrier.turn += turn, d_tuning.turn += 2 * turn, d_image.turn += 2 * turn;
    set_amplifier(d_curve, d_image);
}

void transmitter::set_amplifier(const amplifier_curve& curve, const iq_image& image)
{
    d_curve = curve, d_image = image;
    if (d_repeated)
        d_earlier.amplify(setting());
    d_now.amplify(setting()), d_now.transform();
}

// The gain is three tones within 0.002 of the sample rate, at unrelated frequencies.
void transmitter::vary(const transmitter& from, float to, double variant)
{
    spectrum tone(BINS), gain(BINS);
    for (const auto& [amplitude, cycles, phase] :
         { std::tuple(1.0, 6.0, 1.0), { 0.7, -4.38, 2.4 }, { 0.5, 1.26, -4.0 } }) {
        fill_phasor(tone.data(),
                    BINS,
                    std::polar(1.0, phase * variant),
                    2 * M_PI * cycles / FRAME);
        add_scaled(gain, tone, amplitude);
    }
    multiply(d_now.tx, from.d_now.tx, gain);
    const float factor = std::sqrt(to / std::max(peak(FRAME), 1e-4f));
    for (sample& x : d_now.tx)
        x *= factor;
    d_repeated = false;
    set_amplifier(from.d_curve, from.d_image);
}

bool transmitter::has_dc() const
{
    constexpr float LINE = 16; // times a bin's mean power
    return std::norm(sent()[0][0]) * BINS > LINE * energy(sent()[0].data(), BINS);
}

float transmitter::energy_at(int first, int count) const
{
    return energy(samples() + first, count) * d_level.scale() * d_level.scale();
}

float transmitter::peak(int count) const
{
    return peak_power(samples() + END - count, count) * d_level.scale() * d_level.scale();
}

// The new part is tx's projection on its difference from the earlier signal. This is 1/2
// for a modem, and for any tx it keeps the gradient in step with the information.
sample transmitter::difference_gain(int first, int count) const
{
    const auto [re, im, own] =
        sums(count, [x = &d_now.tx[first], then = &d_earlier.tx[first]](int i) {
            const cx change = at(x, i) - at(then, i), product = at(x, i) * change.conj();
            return std::array{ product.re, product.im, change.norm() };
        });
    return own > 0 ? sample(re, im) / own : 0;
}

void transmitter::new_part(const time_window& window, int lag, branch_spectra& out) const
{
    thread_local spectrum whole(BINS), half(BINS);
    const int first = window.first() - lag;
    const cx gain = d_repeated ? difference_gain(first, window.count) : 1;
    const auto cut = [&](const spectrum& now, const spectrum& earlier, spectrum& part) {
        std::fill_n(part.begin(), first, 0);
        std::fill(part.begin() + first + window.count, part.end(), 0);
        const sample *x = &now[first], *then = &earlier[first];
        const float* w = &window.weight[window.first()];
        sample* to = &part[first];
        if (d_repeated)
            each(window.count,
                 [=](int i) { put(to, i, (at(x, i) - at(then, i)) * gain * w[i]); });
        else
            each(window.count, [=](int i) { put(to, i, at(x, i) * w[i]); });
    };
    cut(d_now.whole, d_earlier.whole, whole), cut(d_now.half, d_earlier.half, half);
    to_branches(whole, half, out);
}

void transmitter::new_terms(const time_window& window, int lag, spectrum* out) const
{
    for (int term = 0; term <= TERMS; term++)
        std::fill(out[term].begin(), out[term].end(), 0);
    amplifier_input input;
    const auto add = [&](const sent_signal& signals, float factor) {
        for (int first = window.first(); first < END; first += TILE) {
            const int count = std::min(TILE, END - first);
            input.load(signals.tx.data(), first - lag, count, d_level.scale(), d_image);
            for (int term = 0; term < TERMS; term++)
                input.add_term(
                    term, &window.weight[first], factor, &out[term][first - lag]);
            input.add_image(
                d_curve, &window.weight[first], factor, &out[TERMS][first - lag]);
        }
    };
    add(d_now, 1);
    if (!d_repeated)
        return;
    add(d_earlier, -1);
    per_band<float> even;
    even.fill(1);
    for (int term = 0; term <= TERMS; term++)
        scale_bands(out[term], even, difference_gain(window.first() - lag, window.count));
}

void transmitter::new_part(branch_spectra& out) const
{
    if (!d_repeated) {
        out = sent();
        return;
    }
    to_branches(d_earlier.whole, d_earlier.half, out);
    for (int b = 0; b < BRANCHES_PER_TX; b++)
        each_pack(0, BINS, [x = out[b].data(), now = sent()[b].data()](int i) {
            ((pack::at(now, i) - pack::at(x, i)) * 0.5f).put(x, i);
        });
}

void transmitter::new_samples(sample* out) const
{
    const sample *tx = &d_now.tx[END - d_count], *earlier = &d_earlier.tx[END - d_count];
    each(d_count, [=, unit = d_level.scale(), share = d_repeated ? 0.5f : 0](int i) {
        put(out, i, (at(tx, i) * (1 - share) - at(earlier, i) * share) * unit);
    });
}

float transmitter::new_share(int first, int count) const
{
    if (!d_repeated)
        return 1;
    const int index = END - d_count + first;
    const auto [changed, all] =
        sums(count, [tx = &d_now.tx[index], then = &d_earlier.tx[index]](int i) {
            return std::array{ (at(tx, i) - at(then, i)).norm(),
                               at(tx, i).norm() + at(then, i).norm() };
        });
    return std::min((changed + 1e-30f) / (all + 1e-30f), 1.0f);
}

} // namespace gr::fdsic::kernel
