// What the state predicts. However much moves, a frame needs one response and one slope.
#include "kernel/track/channel.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

using kind = gains::kind;

namespace {
struct scratch {
    spectrum middle = spectrum(BINS), slope = spectrum(BINS), factor = spectrum(BINS);
    spectrum samples = spectrum(BINS), other = spectrum(BINS), mirrored = spectrum(BINS);
};

scratch& own_scratch()
{
    thread_local scratch own;
    return own;
}

const spectrum& delay_derivative()
{
    static const spectrum bins = [] {
        spectrum ones(BINS, 1);
        return differentiate(ones), ones;
    }();
    return bins;
}

struct mover_term {
    const sample* response;
    pack value, velocity;
};
} // namespace

// Adds one path to the spectra of the frame's middle and, for each sample, of its slope.
// Returns whether there is a slope by now.
bool channel::add_path(
    const branch_spectra& sent, int input, int count, double least, bool sloped) const
{
    scratch& w = own_scratch();
    const double time = -(count + 1) / 2.0;
    const course level = common(input, kind::level, time);
    const course delay = common(input, kind::delay, time);
    const double power = still.taps(BRANCHES_PER_TX * input).squaredNorm();
    double change = power * (std::norm(level.velocity) + std::norm(delay.velocity));
    mover_term movers[MOST_MOVERS];
    int moving = 0;
    for (size_t k = 0; k < motions.size(); k++) {
        if (motions[k].input != input || !motions[k].shape)
            continue;
        const complex velocity = gains.velocity(k, time);
        change += std::norm(velocity);
        movers[moving++] = { motions[k].shape->response().data(),
                             pack::all(sample(gains.value(k, time))),
                             pack::all(sample(velocity)) };
    }
    const bool slopes = change * count * count / 12 > least * power;
    const bool delayed = delay.value != 0.0,
               common_moves = delay.velocity != 0.0 || level.velocity != 0.0;
    const complex gain = std::exp(level.value);
    if (delayed)
        fill_delay(w.factor, delay.value, gain, tilt_reach(input));

    const sample *s = sent[0].data(), *edge = sent[1].data(), *factors = w.factor.data();

    const sample* held = still.response()[BRANCHES_PER_TX * input].data();
    const sample* held_edge = still.response()[BRANCHES_PER_TX * input + 1].data();
    const sample* derivative = delay_derivative().data();
    sample *middle = w.middle.data(), *slope = w.slope.data();
    const sample flat(gain), drift(level.velocity);
    const sample slide(delay.velocity);
    // A few packs at a time, so that their sums over the movers stay in registers.
    constexpr int RUN = 4;
    vectorised([=, terms = &movers[0]] {
        for (int first = 0; first < BINS; first += RUN * pack::SIZE) {
            const auto each_of_run = [=](auto step) {
#pragma GCC unroll 4
                for (int p = 0; p < RUN; p++)
                    step(p, first + p * pack::SIZE);
            };
            pack response[RUN], rate[RUN];
            each_of_run(
                [&](int p, int i) { response[p] = pack::at(held, i), rate[p] = pack{}; });
            for (const mover_term* term = terms; term < terms + moving; term++)
                each_of_run([&](int p, int i) {
                    const pack shape = pack::at(term->response, i);
                    response[p] = response[p] + shape * term->value;
                    rate[p] = rate[p] + shape * term->velocity;
                });
            each_of_run([&](int p, int i) {
                const pack factor = delayed ? pack::at(factors, i) : pack::all(flat);
                const pack signal = pack::at(s, i) * factor;
                pack y = signal * response[p];
                if (first >= EDGE_BINS.first && first < EDGE_BINS.end)
                    y = y + pack::at(edge, i) * factor * pack::at(held_edge, i);
                (input > 0 ? y + pack::at(middle, i) : y).put(middle, i);
                if (!slopes)
                    return;
                pack v = signal * rate[p];
                if (common_moves)
                    v = v + y * (pack::all(drift) +
                                 pack::at(derivative, i) * pack::all(slide));
                (sloped ? v + pack::at(slope, i) : v).put(slope, i);
            });
        }
    });
    return sloped || slopes;
}

void channel::predict(const sent_spectra& sent,
                      int count,
                      double least,
                      sample* out) const
{
    if (!is_known())
        return void(std::fill_n(out, count, 0));
    scratch& w = own_scratch();
    bool sloped = false;
    for (int a = 0; a < inputs(); a++) {
        if (sent[a])
            sloped = add_path(*sent[a], a, count, least, sloped);
        else if (a == 0)
            std::fill(w.middle.begin(), w.middle.end(), 0);
        // Σ conj(excess)·path, summed by parts.
        if (a == 0 && inputs() > 1)
            std::fill(w.mirrored.begin(), w.mirrored.end(), 0);
        if (const complex next = a + 1 < inputs() ? image_excess[a + 1] : 0; inputs() > 1)
            add_scaled(w.mirrored, w.middle, std::conj(image_excess[a] - next));
    }
    to_samples(count, sloped, out);
    if (inputs() == 1)
        return;
    inverse_fft(w.mirrored, w.samples);
    const complex first = rotor / double(BINS) * std::polar(1.0, -turn * count);
    fill_phasor(w.other.data(),
                count,
                image.phasor(END - count) * std::conj(first),
                image.turn - turn);
    each_pack(0, count, [=, z = &w.samples[END - count], phasor = w.other.data()](int i) {
        (pack::at(out, i) + pack::at(phasor, i).times_conj(pack::at(z, i))).put(out, i);
    });
}

void channel::predict_before(int lag,
                             const branch_spectra& sent,
                             int count,
                             sample* out) const
{
    scratch& w = own_scratch();
    const double time = -(count + 1) / 2.0;
    std::fill(w.middle.begin(), w.middle.end(), 0);
    for (int b = 0; b < BRANCHES_PER_TX; b++) {
        to_response(still.taps(b).head(EARLY_TAPS + lag), -EARLY_TAPS, w.other);
        add_product(w.middle, sent[b], w.other, 1, bins_of(b));
    }
    for (size_t k = 0; k < motions.size(); k++) {
        if (motions[k].input != 0 || !motions[k].shape || motions[k].shape->lag() >= lag)
            continue;
        multiply(w.other, sent[0], motions[k].shape->response());
        add_scaled(w.middle, w.other, gains.value(k, time));
    }
    per_band<float> even;
    even.fill(1);
    carry(0, time, even, w.middle);
    to_samples(count, false, out);
}

// From the paths' spectra, through the rotor and the image.
void channel::to_samples(int count, bool sloped, sample* out) const
{
    scratch& w = own_scratch();
    inverse_fft(w.middle, w.samples);
    sample *y = &w.samples[END - count], *other = &w.other[END - count];
    if (sloped) {
        inverse_fft(w.slope, w.other);
        each(count, [=, middle = (count - 1) / 2.0f](int i) {
            put(y, i, at(y, i) + at(other, i) * (i - middle));
        });
    }
    complex gain = rotor / double(BINS);
    if (turn != 0) {
        fill_phasor(other, count, gain * std::polar(1.0, -turn * count), turn);
        each_pack(
            0, count, [=](int i) { (pack::at(y, i) * pack::at(other, i)).put(y, i); });
        gain = 1;
    }
    const complex mirror = image.gain * image.phasor(END - count) * std::conj(gain);
    if (image.turn == 0)
        return each_pack(0, count, [=, g = sample(gain), m = sample(mirror)](int i) {
            const pack value = pack::at(y, i);
            (value * pack::all(g) + pack::all(m).times_conj(value)).put(out, i);
        });
    fill_phasor(other, count, mirror, image.turn);
    each_pack(0, count, [=, g = sample(gain)](int i) {
        const pack value = pack::at(y, i);
        (value * pack::all(g) + pack::at(other, i).times_conj(value)).put(out, i);
    });
}

void channel::derotate(const sample* in, int count, sample* out) const
{
    if (turn == 0)
        return each(count,
                    [=, f = cx(1.0 / rotor)](int i) { put(out, i, at(in, i) * f); });
    sample* phasor = own_scratch().other.data();
    fill_phasor(phasor, count, std::polar(1.0, turn * count) / rotor, -turn);
    each(count, [=](int i) { put(out, i, at(in, i) * at(phasor, i)); });
}

iq_image channel::derotated_image() const
{
    return { 1, image.phase - 2 * std::arg(rotor), image.turn - 2 * turn };
}

void channel::carry(int input,
                    double time,
                    const per_band<float>& whitening,
                    spectrum& bins) const
{
    scale_bands(bins, whitening, std::exp(common(input, kind::level, time).value));
    if (const complex delay = common(input, kind::delay, time).value; delay != 0.0) {
        fill_delay(own_scratch().factor, delay, 1, tilt_reach(input));
        multiply(bins, bins, own_scratch().factor);
    }
}

void channel::response(int input, double time, spectrum& out) const
{
    out = still.response()[BRANCHES_PER_TX * input];
    for (size_t k = 0; k < motions.size(); k++)
        if (motions[k].input == input && motions[k].shape)
            add_scaled(out, motions[k].shape->response(), gains.value(k, time));
}

void channel::taps(int input, double time, complex gain, sample* out) const
{
    scratch& w = own_scratch();
    response(input, time, w.middle);
    // tx's edge may lie in the next band, and fill too little of it to count.
    const per_band<float>& visited = still.bands(input).visited();
    per_band<float> kept;
    for (int band = 0; band < BANDS; band++)
        kept[band] = std::max({ visited[(band + BANDS - 1) % BANDS],
                                visited[band],
                                visited[(band + 1) % BANDS] });
    carry(input, time, kept, w.middle);
    inverse_fft(w.middle, w.samples);
    const sample scale(gain * rotor * std::polar(1.0 / BINS, turn * time));
    for (int tap = 0; tap < TAPS; tap++)
        out[tap] = scale * w.samples[bin_of(tap - EARLY_TAPS)];
}

int channel::apparent_lag(int input, int lag) const
{
    const double delay = common(input, kind::delay, 0).value.real();
    return std::lround(std::clamp<double>(lag + delay, -EARLY_TAPS, LATE_TAPS));
}

} // namespace gr::fdsic::kernel
