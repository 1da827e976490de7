#include "kernel/track/amplifier_belief.h"

#include "kernel/priors.h"
#include "kernel/track/line_search.h"
#include <Eigen/Cholesky>

namespace gr::fdsic::kernel {

using Eigen::MatrixXcd, Eigen::VectorXcd;

namespace {
// The parameters follow the terms, but as the mean of the two phases and their
// difference.

constexpr int LINEAR_PART = 0, MEAN = WHOLE_TERM, DIFFERENCE = HALF_TERM;
constexpr int TX_IMAGE = TERMS, IMAGE_RATE = TERMS + 1,
              RX_IMAGE = TERMS + 2; // rate: a FRAME

// Prior variances, against the linear part.
constexpr double FIRST_ORDER = 1e-4, EACH_ORDER = 0.15; // beside Rapp's curves
constexpr double MEMORY_VARIANCE = 1e-4;
constexpr double IMAGE_VARIANCE = 1e-3, FIRST_ORDER_SPREAD = 1e-2;

// Many radios have none of these, so each is held at zero until it is beyond chance.
struct group {
    int first, count;
};
constexpr group OPTIONAL[] = { { DIFFERENCE, ORDERS },
                               { MEMORY_TERM, MEMORY_TERMS },
                               { IMAGE_RATE, 1 } };

// Frames between lessons that are not needed. They are no closer than this at a low rate.
constexpr int LEAST_WAIT = 256;
// They begin this close. Under a tx that moves on, a frame is added after each so many.
constexpr int FIRST_WAIT = 8, MOVING_LESSONS = 4;
constexpr int EAGER_LESSONS = 24; // after each so many, the wait grows by a frame
constexpr float NEAR_THE_PEAK = 0.9;
constexpr double ROUNDING = 2e-6;         // of sums in single precision
constexpr double ENOUGH_FOR_A_TEST = 512; // independent samples
constexpr double ALIKE = 1e-3;
constexpr double REAL = 0.9; // the share of a real tx's image that tx itself explains
constexpr double FOLLOWED = M_PI / 2; // radians a frame, up to which a gain is tracked
constexpr float BESIDE = 0.1;         // of the first order and the image, at unit weight
constexpr double SECONDS_A_LESSON = 0.5e-3;

Eigen::LDLT<MatrixXcd> factorise(const MatrixXcd& information, const MatrixXcd& precision)
{
    return (information + precision).ldlt();
}

// Amplifiers saturate smoothly, as Rapp's curves do, and that is how a peak that has
// never been seen is predicted. Each order may also depart from those by a little of its
// own.
MatrixXcd covariance_of_orders()
{
    Eigen::Matrix<double, ORDERS, ORDERS> sum = decltype(sum)::Zero();
    int curves = 0;
    for (const double smoothness : { 1, 2, 3 }) {
        for (double saturation = 1; saturation < 8; saturation *= 1.25, curves++) {
            const auto weights = orders_of([=](double a) {
                return std::pow(1 + std::pow(a / saturation, 2 * smoothness),
                                -0.5 / smoothness);
            });
            const Eigen::Map<const Eigen::Matrix<double, ORDERS, 1>> curve(
                weights.data());
            sum += curve * curve.transpose();
        }
    }
    sum /= curves;
    for (int k = 0; k < ORDERS; k++)
        sum(k, k) += FIRST_ORDER * std::pow(EACH_ORDER, k);
    return sum.cast<complex>();
}
} // namespace

amplifier_belief::amplifier_belief(int input, int receivers, double rate_hz)
    : d_input(input),
      d_frame(frame_length(rate_hz)),
      d_longest_wait(
          std::clamp<double>(CURVE_SECONDS * rate_hz / FRAME, LEAST_WAIT, 1e4)),
      d_mean(VectorXcd::Unit(RX_IMAGE + receivers, LINEAR_PART)),
      d_applied(d_mean),
      d_centre(VectorXcd::Zero(d_mean.size())),

      d_precision(MatrixXcd::Identity(d_mean.size(), d_mean.size()) / IMAGE_VARIANCE),
      d_past(d_mean.size()),
      d_recent(d_past)
{
    static const MatrixXcd orders =
        factorise(covariance_of_orders(), MatrixXcd::Zero(ORDERS, ORDERS))
            .solve(MatrixXcd::Identity(ORDERS, ORDERS));
    d_precision(LINEAR_PART, LINEAR_PART) = 1;
    for (const int first : { MEAN, DIFFERENCE })
        d_precision.block(first, first, ORDERS, ORDERS) = orders;
    d_precision.diagonal()
        .segment(MEMORY_TERM, MEMORY_TERMS)
        .setConstant(1 / MEMORY_VARIANCE);
}

complex amplifier_belief::rx_image(int receiver) const
{
    return d_applied[RX_IMAGE + receiver];
}

bool amplifier_belief::is_due(const transmitter& tx, double floor, bool risen, bool stays)
{
    // A belief holds no longer than it took to learn, since the image may turn. And what
    // fits where tx has been may not fit where it goes.
    const int longest = std::min<double>(
        FIRST_WAIT + (stays ? d_span / FRAME : d_lessons / MOVING_LESSONS),
        d_longest_wait);
    const int wait = d_error > TOLERATED * floor || d_lessons < 4
                         ? std::min<int>(d_lessons / EAGER_LESSONS, longest)
                         : longest;
    d_wanted = d_wanted || risen || d_elapsed >= wait * FRAME ||
               tx.peak() > (wait == longest ? 1 : NEAR_THE_PEAK) * d_peak;
    return d_wanted && tx.is_active();
}

void amplifier_belief::form_signals(const transmitter& tx,
                                    const channel& state,
                                    evidence& epoch,
                                    std::vector<spectrum>& signals,
                                    bool search)
{
    thread_local spectrum whole, half(BINS), scratch(BINS);
    const int main = BRANCHES_PER_TX * d_input;
    state.response(d_input, epoch.time, whole);
    multiply(half, whole, half_sample_responses()[0]);
    add_product(
        half, state.still.response()[main + 1], half_sample_responses()[1], 1, EDGE_BINS);
    for (spectrum* response : { &whole, &half })
        state.carry(d_input, epoch.time, epoch.whitening, *response);

    const int lag = state.apparent_lag(d_input, state.still.lag(d_input));
    tx.new_terms(epoch.window, lag, signals.data());

    fill_phasor(scratch.data(), BINS, tx.image().phasor(0), tx.image().turn);
    multiply(signals[TX_IMAGE], signals[TX_IMAGE], scratch);
    each(BINS, [x = signals[TX_IMAGE].data(), ramp = signals[IMAGE_RATE].data()](int i) {
        put(ramp, i, at(x, i) * (float(i - END) / FRAME));
    });
    // A line counts once two frames in a row have shown it. Another round on the same one
    // would confirm any.
    if (d_elapsed > 0) {
        const auto line =
            search ? find_turning_image(epoch, signals[TX_IMAGE], whole) : std::nullopt;
        if (const auto before = std::exchange(d_line, line);
            line && before && std::abs(*line - *before) < std::abs(*line) / 8)
            return turn_image(*line);
    }

    for (int k = 0; k < RX_IMAGE; k++) {
        forward_fft(signals[k], scratch);
        multiply(signals[k], scratch, k >= HALF_TERM && k < MEMORY_TERM ? half : whole);
    }
    for (int k = 0; k < ORDERS; k++)
        each_pack(
            0,
            BINS,
            [a = signals[MEAN + k].data(), b = signals[DIFFERENCE + k].data()](int i) {
                const pack on = pack::at(a, i) * 0.5f, between = pack::at(b, i) * 0.5f;
                (on + between).put(a, i), (on - between).put(b, i);
            });

    thread_local std::array<spectrum, 3> gains;
    gains[0].assign(BINS, 0);
    add_scaled(gains[0], signals[MEAN], std::sqrt(FIRST_ORDER_SPREAD));
    for (int b = 0; b < BRANCHES_PER_TX; b++) {
        gains[1 + b].assign(BINS, 0);
        add_product(gains[1 + b],
                    epoch.branch(main + b),
                    state.still.response()[main + b],
                    1,
                    bins_of(b));
    }

    // The receiver's image mirrors the whole path. Each path has its own, so that
    // transmitters need share no parameter.
    spectrum& own = signals[RX_IMAGE];
    std::fill(own.begin(), own.end(), 0);
    state.response(d_input, epoch.time, whole);
    add_product(own, epoch.sent[d_input][0], whole, 1.0f / BINS);
    per_band<float> colouring;
    for (int band = 0; band < BANDS; band++)
        colouring[band] = 1 / epoch.whitening[band];
    scale_bands(own, colouring);
    inverse_fft(own, scratch);
    const iq_image image = state.derotated_image();
    fill_phasor(half.data(), BINS, image.phasor(0), image.turn);
    each_pack(0, BINS, [x = scratch.data(), y = half.data()](int i) {
        pack::at(y, i).times_conj(pack::at(x, i)).put(y, i);
    });
    forward_fft(half, own);
    scale_bands(own, epoch.whitening);
    leave_to_taps(signals, gains, epoch.error);
}

// Where tx has sent only distortion and its image, only their product with the taps
// shows, and the two could drift apart together. So each such band's gain is left to the
// taps.
void amplifier_belief::leave_to_taps(std::vector<spectrum>& signals,
                                     std::array<spectrum, 3>& gains,
                                     spectrum& error)
{
    for (int run = 0; run < BINS / RUN; run++) {
        const auto level = [&](int k) { return energy(&signals[k][run * RUN], RUN); };
        d_sounded[run] += level(LINEAR_PART) - BESIDE * (level(MEAN) + level(TX_IMAGE));
        for (size_t k = 0; k < gains.size() && d_sounded[run] > 0; k++)
            std::fill_n(&gains[k][run * RUN], RUN, 0);
    }
    for (size_t k = 0; k < gains.size(); k++) {
        std::vector<sample*> others{ error.data() };
        for (size_t later = k + 1; later < gains.size(); later++)
            others.push_back(gains[later].data());
        for (spectrum& signal : signals)
            others.push_back(signal.data());
        project_out(gains[k], others);
    }
}

// Nothing that was learnt of the images holds at another rate.
void amplifier_belief::turn_image(double turn)
{
    const int count = d_mean.size() - TX_IMAGE;
    for (equations* part : { &d_past, &d_recent }) {
        part->information.bottomRows(count).setZero(),
            part->information.rightCols(count).setZero();
        part->gradient.tail(count).setZero();
    }
    d_mean.tail(count).setZero();
    d_line.reset(), d_new_turn = turn, d_restarted = d_turns = true, d_lessons = 0;
}

void amplifier_belief::learn(const transmitter& tx,
                             int receiver,
                             const channel& state,
                             learner& learning,
                             const lesson& how)
{
    if (d_restarted)
        return;
    evidence& epoch = *learning.epoch();
    thread_local std::vector<spectrum> signals(RX_IMAGE + 1, spectrum(BINS));
    learning.spend(SECONDS_A_LESSON);
    form_signals(tx, state, epoch, signals, learning.is_calm() && !how.known_noise);
    if (d_restarted)
        return;
    std::vector<int> places(signals.size());
    std::vector<const sample*> columns;
    for (size_t k = 0; k < signals.size(); k++)
        columns.push_back(signals[k].data()), places[k] = k + (k == RX_IMAGE) * receiver;
    columns.push_back(epoch.error.data());
    const MatrixXcd products = gram(columns);
    if (!(products(0, 0).real() > 0 && products.allFinite()))
        return;
    // What is uncertain in this epoch's own gain is no evidence about the amplifier. But
    // the taps have been fitted to that gain, so the information keeps the amplifier from
    // changing it.
    const int n = signals.size();
    const double independent = epoch.bandwidth * epoch.samples;
    const MatrixXcd rest = products - products.col(0) * products.row(0) /
                                          (products(0, 0) + 1 / learning.gain_variance());
    equations fresh(d_mean.size());
    fresh.information(places, places) = products.topLeftCorner(n, n);
    fresh.information.diagonal()(places) += ROUNDING * products.diagonal().head(n);
    fresh.gradient(places) = rest.topRightCorner(n, 1);
    fresh.signal = products(0, 0).real();
    // A real tx is its own image. An image that turned would be a gain that moves, and
    // this belief and the Kalman filter would each chase the other's error.
    const double alike = std::norm(products(0, TX_IMAGE)) /
                         std::abs(products(0, 0) * products(TX_IMAGE, TX_IMAGE) + 1e-30);
    if (alike > REAL && independent > PLAUSIBLE) {
        fresh.ignore(IMAGE_RATE);
        if (2 * std::abs(state.turn) * d_frame < FOLLOWED)
            fresh.ignore(RX_IMAGE + receiver);
        d_unshifted = 0;
    }
    VectorXcd taught = d_mean - d_applied;
    taught[IMAGE_RATE] = complex(0, d_new_turn * FRAME) * d_mean[TX_IMAGE];
    fresh.gradient -= fresh.information * taught; // another receiver has taught

    // The image's value is now that of a later time.
    const double frames = std::exchange(d_unshifted, 0) / FRAME;
    for (equations* part : { &d_past, &d_recent }) {
        part->information.col(IMAGE_RATE) -= frames * part->information.col(TX_IMAGE);
        part->information.row(IMAGE_RATE) -= frames * part->information.row(TX_IMAGE);
        part->gradient[IMAGE_RATE] -= frames * part->gradient[TX_IMAGE];
    }
    // The memory terms would follow a radar's nearest targets, if those were surprises,
    // and the orders a remote chirp that falls on ours.
    take(fresh,
         independent,
         !how.known_noise && state.still.memory() == 0 && how.chirp_length == 0);
    const MatrixXcd covariance = solve(NEGLIGIBLE * how.floor);
    d_error = covariance.cwiseProduct(fresh.information.transpose()).sum().real() /
              products(0, 0).real();
    if (!how.known_noise)
        d_peak = std::max(d_peak, tx.peak(epoch.window.count));
    d_span = d_lessons > 0 ? d_span + d_elapsed : 0;
    d_lessons++, d_elapsed = 0, d_wanted = d_line.has_value();

    const double before = epoch.error_energy();
    for (int k = 0; k < n; k++)
        add_scaled(epoch.error, signals[k], d_applied[places[k]] - d_mean[places[k]]);
    learning.note_progress(epoch, before, epoch.error_energy(), ORDERS);
}

// The prior moves toward the weights, or it would pull them away as the information goes.
void amplifier_belief::discount(double share)
{
    d_past.scale(share), d_error = std::min(d_error / share, 1.0);
    d_centre.head(TERMS) += (1 - share) * (d_mean - d_centre).head(TERMS);
}

// Lessons contradict the belief by what they could explain alone and cannot explain with
// it. Under a narrow tx it takes several to show that.
void amplifier_belief::take(const equations& fresh, double independent, bool test)
{
    const auto explained = [&](const MatrixXcd& known) {
        return d_recent.gradient
            .dot(factorise(known, d_precision).solve(d_recent.gradient))
            .real();
    };
    const double old = d_past.signal;
    d_past.scale(old / (old + TURNOVER * fresh.signal));
    d_recent.add(fresh), d_independent += independent;
    const double ratio = (explained(d_recent.information) -
                          explained(d_recent.information + d_past.information)) /
                         RX_IMAGE;
    const bool surprised = test && excess_nats(ratio, RX_IMAGE) > SIGNIFICANT;
    if (surprised) {
        discount(share_kept(ratio, old, d_recent.signal));
        d_lessons = 0, d_peak = 0;
    }
    if (surprised || !test || d_independent > ENOUGH_FOR_A_TEST)
        d_past.add(d_recent), d_recent.scale(0), d_independent = 0;
}

MatrixXcd amplifier_belief::solve(double least_share)
{
    equations all = d_past;
    all.add(d_recent);
    const int size = d_mean.size();
    // Where the channel is flat the two images are alike to within the accuracy of their
    // signals, and the transmitter's stands for both.
    MatrixXcd precision = d_precision;
    precision.diagonal().tail(size - RX_IMAGE) +=
        ALIKE * all.information.diagonal().tail(size - RX_IMAGE);
    VectorXcd pull = precision * (d_mean - d_centre);
    pull[LINEAR_PART] = 0;
    const MatrixXcd covariance =
        factorise(all.information, precision).solve(MatrixXcd::Identity(size, size));
    const VectorXcd free = d_mean + covariance * (all.gradient - pull);

    std::vector<int> held;
    for (const auto& [first, count] : OPTIONAL) {
        const VectorXcd values = free.segment(first, count);
        const double nats =
            values.dot(covariance.block(first, first, count, count).ldlt().solve(values))
                .real();
        const bool there = excess_nats(nats / count, count) > SIGNIFICANT &&
                           nats > count * least_share * all.signal;
        if (first == IMAGE_RATE && (d_turns |= there))
            continue;
        for (int k = 0; k < count && !there; k++)
            held.push_back(first + k);
    }
    VectorXcd step = free - d_mean;
    if (!held.empty())
        step -= covariance(Eigen::seqN(0, size), held) *
                MatrixXcd(covariance(held, held)).ldlt().solve(VectorXcd(free(held)));
    if (!step.allFinite())
        return covariance;

    // The image's rate becomes a turn, which goes on between lessons.
    const complex image = d_mean[TX_IMAGE] + step[TX_IMAGE];
    const bool plain = std::norm(image) > CERTAIN * covariance(TX_IMAGE, TX_IMAGE).real();
    const double turn =
        d_turns && plain ? std::clamp((step[IMAGE_RATE] / image).imag(), -1.0, 1.0) : 0;
    step[IMAGE_RATE] = complex(0, turn) * image;

    d_mean += step;
    for (equations* part : { &d_past, &d_recent })
        part->gradient -= part->information * step;
    d_mean[IMAGE_RATE] = 0, d_new_turn += turn / FRAME;
    for (const int k : held)
        d_mean[k] = 0;
    return covariance;
}

void amplifier_belief::apply(transmitter& tx)
{
    if (d_mean == d_applied && d_new_turn == 0)
        return;
    term_weights weights;
    std::copy_n(d_mean.begin(), TERMS, weights.begin());
    for (int k = 0; k < ORDERS; k++) {
        weights[WHOLE_TERM + k] = (d_mean[MEAN + k] + d_mean[DIFFERENCE + k]) / 2.0;
        weights[HALF_TERM + k] = (d_mean[MEAN + k] - d_mean[DIFFERENCE + k]) / 2.0;
    }
    tx.set_amplifier(amplifier_curve(weights),
                     { d_mean[TX_IMAGE],
                       tx.image().phase,
                       tx.image().turn + std::exchange(d_new_turn, 0) });
    d_applied = d_mean, d_restarted = false;
}

} // namespace gr::fdsic::kernel
