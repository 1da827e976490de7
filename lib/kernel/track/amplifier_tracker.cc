#include "kernel/track/amplifier_tracker.h"

namespace gr::fdsic::kernel {

namespace {
using complex = std::complex<double>;

constexpr int MEMORY_UPDATES = 1024;
constexpr double EDGE_KEPT = 0.9; // the root of their information, at each update
// Where only distortion has been heard, the channel is as unknown as the distortion, and
// has absorbed its errors. Such bands decide only what no other band can.
// Beside a wide tx they are few, and their channel follows from its neighbours'.
constexpr float UNKNOWN_BAND = 0.05, UNKNOWN_BAND_IF_NARROW = 1e-3;
constexpr double ENOUGH_SAMPLES = 1e5; // independent ones, after which updates are rare
constexpr double UPDATES_A_FRAME = 0.25, MOST_CREDIT = 32; // each costs several frames
constexpr int CHUNK = 512; // bins whose regressors fit in the cache
} // namespace

amplifier_tracker::amplifier_tracker(int input, int receivers)
    : d_input(input),
      d_size(RX_IMAGE + receivers),
      d_values(d_size, 1),
      d_information(d_size, d_size),
      d_prior(d_size, d_size),
      d_gain_row(1, d_size),
      d_recent_gram(d_size, d_size),
      d_recent_gradient(d_size, 1),
      d_usual_surprise(d_size - EDGE_TERMS),
      d_regressors(RX_IMAGE, spectrum(BINS))
{
    d_values(GAIN) = 1;
    // Images and distortion lie about 25 dB down, and each higher order 7 dB lower.
    for (int k = 0; k < d_size; k++)
        d_prior(k, k) = k >= AMPLITUDE && k < ALIASING ? 100 * std::pow(5, k - AMPLITUDE)
                        : k >= MEMORY && k < EDGE      ? 1e4
                        : k >= RX_IMAGE                ? 3000
                        : k >= ALIASING                ? 1
                                                       : 300;
}

amplifier_weights amplifier_tracker::weights_of(const terms& values) const
{
    amplifier_weights w;
    const complex on_half = 0.5 - values(ALIASING);
    for (int k = 0; k <= ORDERS; k++) {
        complex sum = 0;
        for (int order = 1; order <= ORDERS; order++)
            sum += values(AMPLITUDE + order - 1) * orthonormal_polynomials()[order][k];
        w.half[k] = k ? sample(sum * on_half) : 0;
        w.whole[k] = k ? sample(sum) - w.half[k] : sample(sum + values(GAIN));
    }
    w.linear = sample(values(GAIN));
    for (int k = 0; k < MEMORY_TERMS; k++)
        w.memory[k] = sample(values(MEMORY + k));
    return w;
}

bool amplifier_tracker::is_due(const tx_spectrum& bands) const
{
    const bool turning = d_image_updates > 0 && d_image_updates < 16;
    const bool scarce = d_doubtful || d_independent < ENOUGH_SAMPLES || bands.is_narrow();
    // An image's phase needs the usual rate of updates for good.
    const bool rested = d_updates >= 64 && d_image_updates == 0;
    const int interval = !is_settled() || turning ? 1
                         : scarce                 ? 4
                         : rested                 ? std::min(4 * d_updates, 1024)
                                                  : 32;
    return d_frames_waited >= interval && d_credit >= 1;
}

bool amplifier_tracker::learn(transmitters& tx,
                              const tx_spectrum& bands,
                              const std::vector<channel_tracker*>& receivers,
                              bool may_update)
{
    transmitter& own = *tx[d_input];
    std::vector<int> ready;
    for (size_t j = 0; j < receivers.size(); j++) {
        double known = 0;
        for (int band = 0; receivers[j] && band < BANDS; band++)
            known +=
                bands.band_power[band] * (receivers[j]->still().known()[band] ? 1 : -9);
        if (known > 0)
            ready.push_back(j);
    }
    if (const channel_tracker* paired = receivers[d_input % receivers.size()])
        watch_image(own, bands, *paired);
    if (ready.empty() || !own.is_active() || !may_update || bands.has_new_band ||
        !(is_due(bands) || (own.has_rare_peak() && d_credit >= 1)))
        return false;

    // A narrow tx changes too little from sample to sample for the later terms to show.
    // Nor does it sound the channel at the band's edge.
    const int used = own.has_constant_envelope() ? AMPLITUDE
                     : !bands.is_narrow() ? (bands.reaches_edge ? RX_IMAGE : FIRST_EDGE)
                     : bands.has_hopped   ? EDGE
                                          : ALIASING;
    form_regressors(own, used);
    terms gram(d_size, d_size), gradient(d_size, 1);
    for (const int j : ready)
        gather(tx, *receivers[j], j, used, bands, gram, gradient);
    update(gram, gradient, own, receivers);
    d_independent += bands.bandwidth * own.count();
    d_credit--, d_frames_waited = 0, d_since_update = 0;
    return true;
}

void amplifier_tracker::advance(double samples, bool watched)
{
    d_credit = std::min(d_credit + UPDATES_A_FRAME, MOST_CREDIT);
    d_frames_waited = std::min(d_frames_waited + 1, 1 << 20);
    d_since_update += samples;
    d_watched_frames = watched ? std::min(d_watched_frames + 1, 2) : 0;
    if (!watched)
        d_search.restart();
}

void amplifier_tracker::form_regressors(transmitter& tx, int count)
{
    if (count > EDGE)
        tx.edge_regressors(true, &d_regressors[EDGE]);
    if (count > FIRST_EDGE)
        tx.edge_regressors(false, &d_regressors[FIRST_EDGE]);
    for (int k = 0; k < std::min<int>(count, EDGE); k++) {
        terms unit(d_size, 1);
        unit(ALIASING) = d_values(ALIASING);
        unit(k) = 1;
        amplifier_weights w = weights_of(unit);
        if (k ==
            ALIASING) { // all the distortion moves from one sampling phase to the other
            for (int order = 1; order <= ORDERS; order++) {
                w.whole[order] = tx.weights.whole[order] + tx.weights.half[order];
                w.half[order] = -w.whole[order];
            }
        }
        k == TX_IMAGE ? tx.image_regressor(d_regressors[k])
                      : tx.regressor(w, d_regressors[k]);
    }
}

void amplifier_tracker::gather(transmitters& tx,
                               channel_tracker& receiver,
                               int index,
                               int used,
                               const tx_spectrum& bands,
                               terms& gram,
                               terms& gradient)
{
    const int count = tx[d_input]->count();
    const float unknown_trust = bands.is_narrow() ? UNKNOWN_BAND_IF_NARROW : UNKNOWN_BAND;
    receiver.image_regressor(tx, d_scratch.data(), count);
    const sample* rx_image = d_image_window.transform(d_scratch.data(), count).data();
    const residual_noise& noise = receiver.last_evidence().noise;
    const sample* response = receiver.response(d_input).data();

    // The rows are the terms in use, this receiver's image, its residual, and the
    // distortion in the unknown bands.
    const int image_row = used, residual_row = used + 1, scale_row = used + 2;
    std::array<split_array<CHUNK>, RX_IMAGE + 3> rows;
    terms products(scale_row + 1, scale_row + 1);
    for (int first = 0; first < BINS; first += CHUNK) {
        alignas(64) float root[CHUNK], unknown[CHUNK];
        for (int band = first / BAND_BINS, i = 0; i < CHUNK; band++, i += BAND_BINS) {
            const bool known = receiver.still().known()[band] ||
                               (bands.reaches_edge &&
                                std::abs(band - BANDS / 2) <= EDGE_BINS / BAND_BINS);
            const float weight = noise.weight[band] * (known ? 1 : unknown_trust);
            std::fill_n(root + i, BAND_BINS, std::sqrt(weight / BINS));
            std::fill_n(unknown + i, BAND_BINS, !known);
        }
        rows[scale_row] = {};
        for (int row = 0; row < used; row++) {
            const bool distorts = row >= AMPLITUDE && row < EDGE && row != ALIASING;
            each(CHUNK,
                 [=,
                  &root,
                  &unknown,
                  &out = rows[row],
                  &all = rows[scale_row],
                  in = d_regressors[row].data(),
                  size = cx(distorts ? d_values(row) : 0.0)](int i) {
                     const cx value =
                         at(in, first + i) * at(response, first + i) * root[i];
                     out.set(i, value), all.set(i, all[i] + value * size * unknown[i]);
                 });
        }
        for (const int row : { image_row, residual_row })
            each(CHUNK,
                 [=,
                  &root,
                  &out = rows[row],
                  in = row == image_row ? rx_image : noise.bins().data()](int i) {
                     out.set(i, at(in, first + i) * root[i]);
                 });
        vectorised([&] {
            for (int a = 0; a <= scale_row; a++) {
                for (int b = a; b <= scale_row; b++) {
                    const auto [re, im] =
                        loop_sums(CHUNK, [&left = rows[a], &right = rows[b]](int i) {
                            const cx product = left[i].conj() * right[i];
                            return std::array{ product.re, product.im };
                        });
                    products(a, b) += complex(re, im);
                }
            }
        });
    }

    // Those bands show the distortion's shape, but its size only times their own gain.
    const auto product = [&](int a, int b) {
        const complex whole = a <= b ? products(a, b) : std::conj(products(b, a));
        return whole - products(a, scale_row) * std::conj(products(b, scale_row)) /
                           (products(scale_row, scale_row).real() * (1 + 1e-5) + 1e-30);
    };
    const auto term_of = [&](int row) { return row < used ? row : RX_IMAGE + index; };
    for (int a = 0; a <= image_row; a++) {
        gradient(term_of(a)) += product(a, residual_row);
        for (int b = 0; b <= image_row; b++)
            gram(term_of(a), term_of(b)) += product(a, b);
    }
}

// The share of the information that is kept, given how the innovations have run lately.
double amplifier_tracker::judge(const terms& gram, const terms& gradient)
{
    d_recent_gradient.blend(0.8, gradient);
    d_recent_gram.blend(0.64, gram);
    const double surprise =
        terms(d_recent_gram).blend(1, d_prior).inverse_form(d_recent_gradient);
    // Noise that follows tx's peaks makes every innovation larger.
    const double usual = std::max<double>(d_usual_surprise, d_size - EDGE_TERMS);
    d_surprised = surprise > 3 * usual, d_doubtful = surprise > 1.5 * usual;
    d_usual_surprise += (std::min(surprise, 3 * usual) - d_usual_surprise) / 64;
    d_updates = std::min(d_updates + 1, d_surprised ? 16 : MEMORY_UPDATES);
    // What was learnt under far more noise, as in a spell of clipping, counts for few.
    const double worth = d_information(AMPLITUDE, AMPLITUDE).real() /
                         (gram(AMPLITUDE, AMPLITUDE).real() + 1e-30);
    d_updates = std::min<double>(d_updates, 1 + 8 * worth);
    // Early frames were predicted with a poor channel, so they fade faster than 1/t.
    // But no more fades than this frame brings, which under a remote signal is little.
    return d_surprised ? std::min(0.5, 2 * usual / surprise)
                       : 1 - 1 / std::max(d_updates + 1.0, worth / 2);
}

void amplifier_tracker::update(terms gram,
                               terms gradient,
                               transmitter& tx,
                               const std::vector<channel_tracker*>& receivers)
{
    // The channel's own trackers follow the gain, so each term is freed of its share of
    // it.
    terms without_gain = terms::identity(d_size);
    for (int k = 0; k < d_size; k++) {
        d_gain_row(0, k) = 0.97 * d_gain_row(0, k) + gram(GAIN, k);
        without_gain(GAIN, k) -= d_gain_row(0, k) / (d_gain_row(0, GAIN) + 1e-30);
        gram(k, k) *= 1 + 1e-6; // outweighs the rounding of terms that are all but alike
    }
    gram = without_gain.adjoint() * gram * without_gain;
    gradient = without_gain.adjoint() * gradient;

    d_values(TX_IMAGE) = tx.image.gain;
    for (size_t j = 0; j < receivers.size(); j++)
        if (receivers[j])
            d_values(RX_IMAGE + j) = receivers[j]->rx_image;
    if (tx.image.turn != 0)
        follow_image(gram, gradient, tx.image);

    const double kept = judge(gram, gradient);
    for (channel_tracker* receiver : receivers)
        if (receiver && d_surprised)
            receiver->doubt_distortion(kept);
    // The edge terms follow the delay's fraction, which need not hold as still.
    const double brought =
                     gram(EDGE, EDGE).real() / (d_information(EDGE, EDGE).real() + 1e-30),
                 edge_kept = std::max(EDGE_KEPT, 1 - brought);
    for (int k = EDGE; k < RX_IMAGE; k++)
        for (int other = 0; other < d_size; other++)
            d_information(k, other) *= edge_kept, d_information(other, k) *= edge_kept;
    d_information.blend(kept, gram);
    gradient.blend(1, d_prior * d_values, kept - 1);
    gradient(GAIN) = 0;
    const terms step =
        without_gain * terms(d_information).blend(1, d_prior).solve(gradient);
    if (!std::isfinite((step.adjoint() * step)(0).real()))
        return;
    d_values.blend(1, step);

    tx.weights = weights_of(d_values);
    edge_weights first, second;
    for (int term = 0; term < EDGE_TERMS; term++)
        first[term] = sample(d_values(FIRST_EDGE + term)),
        second[term] = sample(d_values(EDGE + term));
    tx.set_edge(first, second);
    tx.image.gain = sample(d_values(TX_IMAGE));
    for (size_t j = 0; j < receivers.size(); j++)
        if (receivers[j])
            receivers[j]->rx_image = sample(d_values(RX_IMAGE + j));
}

// A second-order loop on the phase that all the images share, with a growing memory.
void amplifier_tracker::follow_image(const terms& gram, terms& gradient, iq_image& image)
{
    d_image_updates = std::min(d_image_updates + 1, 32);
    const double n = d_image_updates - 1;
    if (n < 2)
        return;
    terms turned(d_size, 1);
    for (int k = 0; k < d_size; k++)
        turned(k) = k == TX_IMAGE || k >= RX_IMAGE ? complex(0, 1) * d_values(k) : 0;
    const terms pull = gram * turned;
    const double error = (turned.adjoint() * gradient)(0).real() /
                         ((turned.adjoint() * pull)(0).real() + 10);
    gradient.blend(1, pull, -error);
    image.phase += error * 2 * (2 * n - 1) / (n * (n + 1));
    image.turn += error * 6 / (n * (n + 1)) / d_since_update;
}

void amplifier_tracker::watch_image(transmitter& tx,
                                    const tx_spectrum& bands,
                                    const channel_tracker& receiver)
{
    if (d_watched_frames < 2) // the tracker may rest again before a search could end
        return;
    tx.new_samples(d_scratch.data());
    const auto line = d_search.add(
        receiver.last_residual(), d_scratch.data(), tx.count(), bands.usual_bandwidth);
    // A wrong rate shrinks the image's gain, so the true line soon stands out.
    if (!line || line->gain < std::max(0.3 * std::abs(tx.image.gain), 5e-4) ||
        std::abs(line->turn - tx.image.turn) < 5 * line->deviation)
        return;
    tx.image.turn = std::abs(line->turn) < 5 * line->deviation ? 0 : line->turn;
    for (int k = 0; k < d_size; k++)
        for (int other = 0; (k == TX_IMAGE || k >= RX_IMAGE) && other < d_size; other++)
            d_information(k, other) = d_information(other, k) = 0;
    d_image_updates = 0, d_updates = std::min(d_updates, 8);
}

} // namespace gr::fdsic::kernel
