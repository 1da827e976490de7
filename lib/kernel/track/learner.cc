#include "kernel/track/learner.h"

#include "kernel/priors.h"

namespace gr::fdsic::kernel {

using kind = gains::kind;

namespace {
constexpr int SHORTEST_EPOCH = 1792;
constexpr int REVIEW_FRAMES = 8, LONGEST_REVIEW_FRAMES = 32;
// Reviews: within which a second finding confirms the first, and for a new shape to
// settle.
constexpr int SUSPICION = 16, REST = 2;
// Where a remote symbol is a copy of ours, a review spans this many, of which this many
// may fall on one lag by chance.
constexpr double REVIEW_CHIRPS = 6, CHANCE_CHIRPS = 3;
constexpr double NEW_BAND = 0.5; // the doubt from which a solve cannot wait for that
constexpr double FAMILIAR = 0.9; // of tx's power
constexpr double PROGRESS = 1.3; // by which a round must lower the residual, for another
// Noise below this many times the mean residual gets no more weight.
constexpr double EVEN = 4;
constexpr double FIRST_FLOOR = 0.03; // of rx: the least noise, until there are taps
constexpr double SECONDS_A_MULTIPLICATION = 0.5e-9;
} // namespace

bool is_familiar(const channel& state, const transmitters& tx)
{
    for (size_t a = 0; a < tx.size(); a++)
        if (tx[a].is_active() &&
            state.still.bands(a).familiar_share(tx[a].sent()[0]) < FAMILIAR)
            return false;
    return true;
}

learner::learner(int inputs, double rate_hz)
    : d_rate_hz(rate_hz),
      d_frame_samples(frame_length(rate_hz)),
      d_frame(inputs),
      d_epoch(inputs),
      d_credit(SOLVE_RESERVE * inputs)
{
}

void learner::advance(double samples)
{
    const int paths = d_epoch.sent.size();
    d_credit = std::min(d_credit + paths * SOLVE_SHARE * samples / d_rate_hz,
                        paths * SOLVE_RESERVE);
    d_since_review += samples;
    d_has_epoch = d_forgot = d_revised = d_progressed = false;
}

void learner::learn(channel& state,
                    const transmitters& tx,
                    const sample* rx,
                    sample dc,
                    const sample* residual,
                    int count,
                    const lesson& how)
{
    // Until there are taps, the scale follows rx, so that single precision holds any.
    if (!state.is_known()) {
        const double rms = std::sqrt(energy(residual, count) / count);
        if (!(rms > 0))
            return drop_epoch();
        if (std::abs(std::log10(std::abs(state.rotor) / rms)) > 3) {
            state.clear(), state.rotor = rms;
            d_pending = 0, d_learnt = 0;
        }
    }
    each(count, [=, kept = roll(d_rx, count), offset = cx(dc)](int i) {
        put(kept, i, at(rx, i) - offset);
    });
    state.derotate(residual, count, roll(d_residual, count));
    d_pending = std::min(d_pending + count, FRAME), d_urgent |= how.urgent;

    const bool ends =
        d_pending >= std::clamp<double>(d_learnt, SHORTEST_FRAME, SHORTEST_EPOCH);
    const bool alone = ends && d_pending == count;
    if (alone)
        d_has_epoch = measure(state, tx, d_epoch, count, how);
    if (state.gains.size() > 0 && !how.known_noise && count >= SHORTEST_FRAME / 2 &&
        is_familiar(state, tx) &&
        (alone ? d_has_epoch : measure(state, tx, d_frame, count, how)))
        learn_gains(state, tx, alone ? d_epoch : d_frame, how);
    if (ends && !alone)
        d_has_epoch = measure(state, tx, d_epoch, d_pending, how);
    if (d_has_epoch)
        learn_still(state, how), d_learnt += d_pending;
    if (ends)
        d_pending = 0;
}

void learner::repeat(channel& state, const transmitters& tx, const lesson& how)
{
    const int count = d_epoch.window.count;
    sample* left = &d_residual[END - count];
    thread_local spectrum predicted(BINS);
    state.predict(spectra_of(tx), count, 0, predicted.data());
    each(count, [=, rx = &d_rx[END - count], y = predicted.data()](int i) {
        put(left, i, at(rx, i) - at(y, i));
    });
    state.derotate(left, count, left);
    d_progressed = false, d_must_solve = true;
    if ((d_has_epoch = measure(state, tx, d_epoch, count, how)))
        learn_still(state, how);
}

bool learner::measure(const channel& state,
                      const transmitters& tx,
                      evidence& frame,
                      int count,
                      const lesson& how)
{
    std::vector<int> lags;
    tx_course course = tx_course::fixed;
    for (int a = 0; a < state.inputs(); a++) {
        lags.push_back(state.apparent_lag(a, state.still.lag(a)));
        course = std::max(course, state.still.bands(a).course());
    }
    const double unit = 1 / std::norm(state.rotor);
    double least = LOWEST_FLOOR * unit * energy(&d_rx[END - count], count) / count;
    // A band of tx that rx's filter has removed is quiet only because no tap errs there
    // yet.
    if (!state.is_known() && !how.known_noise)
        least *= FIRST_FLOOR / LOWEST_FLOOR;
    // A mean needs even weights. Otherwise it would favour the times at which a mover's
    // phase happens to fit its own error.
    const double memory = state.still.memory();
    const bool even = memory > 0 && state.is_known() && !how.known_noise;
    if (even) {
        d_mean_residual +=
            (energy(&d_residual[END - count], count) / count - d_mean_residual) * count /
            std::max<double>(std::min(d_learnt / 2, memory), count);
        least = std::max(least, EVEN * d_mean_residual / d_bandwidth);
    }
    const auto known =
        how.known_noise ? std::optional(*how.known_noise * unit) : std::nullopt;
    if (!frame.measure(d_residual, count, tx, lags, least + 1e-20, known, course))
        return false;
    if (even)
        frame.scale_noise(1 / EVEN);
    for (int b = 0; b < BRANCHES_PER_TX * state.inputs(); b++)
        state.carry(b / BRANCHES_PER_TX, frame.time, frame.whitening, frame.branch(b));
    return true;
}

void learner::learn_gains(channel& state,
                          const transmitters& tx,
                          evidence& frame,
                          const lesson& how)
{
    const int n = state.gains.size();
    d_signals.resize(std::max<size_t>(d_signals.size(), n), spectrum(BINS));
    d_shifted.resize(d_signals.size());
    std::vector<const spectrum*> sent(n);
    std::vector<const sample*> columns;
    for (int k = 0; k < n; k++) {
        const motion& m = state.motions[k];
        sent[k] = &frame.sent[m.input][0];
        // The window must lie where this echo is, to within a small share of its length.
        if (m.shape && 16 * std::abs(m.shape->lag() - state.still.lag(m.input)) >
                           frame.window.count) {
            for (spectrum& bins : d_shifted[k])
                bins.resize(BINS);
            tx[m.input].new_part(
                frame.window, state.apparent_lag(m.input, m.shape->lag()), d_shifted[k]);
            state.carry(m.input, frame.time, frame.whitening, d_shifted[k][0]);
            sent[k] = &d_shifted[k][0];
        }
        if (!m.shape)
            state.response(m.input, frame.time, d_signals[k]);
        multiply(d_signals[k], *sent[k], m.shape ? m.shape->response() : d_signals[k]);
        if (m.type == kind::delay)
            differentiate(d_signals[k]);
        columns.push_back(d_signals[k].data());
    }
    columns.push_back(frame.error.data());
    const Eigen::MatrixXcd products = gram(columns),
                           information = products.topLeftCorner(n, n);
    const double expected = state.gains.expected_error(information);
    // A remote chirp that falls on ours would be such a surprise too.
    if (state.has_movers() && how.chirp_length == 0)
        state.gains.admit(information, products.topRightCorner(n, 1));
    const Eigen::VectorXcd step =
        state.gains.update(information, products.topRightCorner(n, 1), frame.time);

    const double before = frame.error_energy();
    for (int k = 0; k < n; k++)
        add_scaled(frame.error, d_signals[k], -step[k]);
    note_progress(frame, before, frame.error_energy(), n);
    d_progressed = false; // a second round would count this frame twice

    double interference = 1e-300;
    for (int a = 0; a < state.inputs(); a++)
        interference += state.still.taps(BRANCHES_PER_TX * a).squaredNorm() *
                        energy(frame.sent[a][0].data(), BINS);
    d_gain_information = information / interference,
    d_prior_gain_error = expected / interference;
    for (int k = 0; k < n; k++) {
        std::optional<echo_shape>& shape = state.motions[k].shape;
        if (!shape)
            continue;
        const int rivals =
            std::count_if(state.motions.begin(), state.motions.end(), [&](auto& m) {
                return m.shape && m.input == state.motions[k].input &&
                       std::abs(m.shape->lag() - shape->lag()) <= echo_shape::REACH;
            });
        shape->add(*sent[k],
                   frame.error,
                   state.gains.value(k, frame.time),
                   information(k, k).real(),
                   rivals);
        if (shape->is_due())
            state.refine_shape(k);
    }
    state.settle(TOLERATED_MOTION / 2 * how.floor);
}

// A first finding may be a tap that the next solve will take. One that comes again moves.
bool learner::review(channel& state, const lesson& how)
{
    const double elapsed = std::exchange(d_since_review, 0);
    const review_result found =
        state.still.review({ state.moving(),
                             d_epoch.whitening,
                             d_prior_gain_error,
                             d_frame_samples,
                             state.tolerated() / 2 * how.floor,
                             d_bandwidth * std::pow(CHANCE_CHIRPS * how.chirp_length, 2),
                             d_excess > LARGEST_ERROR });
    d_excess += (found.excess - d_excess) / (found.excess > d_excess ? 1 : 2);
    d_calm = found.excess == 0, d_forgot |= found.forgot;
    d_suspicion = std::max(d_suspicion - (elapsed > 0), 0),
    d_rest = std::max(d_rest - 1, 0);
    const finding& f = found.strongest;
    // A narrow tx cannot tell a slide from a turn.
    if (f.nats == 0 || (f.type == kind::delay && d_bandwidth < NARROW / 4))
        return found.forgot;
    const double samples =
        std::max(found.samples,
                 std::min<double>(elapsed, LONGEST_REVIEW_FRAMES * d_frame_samples));
    // For a radar, what outruns the drift is a target in the direct path's cell.
    if (!f.type && state.still.memory() == 0)
        state.follow(f, samples);
    if (!f.type)
        return found.forgot;
    // A round that is repeated shows nothing of time.
    if (elapsed > 0 && d_suspicion > 0 && d_rest == 0 && state.is_known() &&
        state.follow(f, samples))
        d_rest = REST + 1;
    if (elapsed > 0)
        d_suspicion = SUSPICION;
    return true;
}

void learner::learn_still(channel& state, const lesson& how)
{
    still_taps& still = state.still;
    d_bandwidth +=
        (d_epoch.bandwidth - d_bandwidth) / (d_epoch.bandwidth < d_bandwidth / 2 ? 1 : 4);

    const bool urgent = std::exchange(d_urgent, false);

    for (const int input : still.add(d_epoch))
        state.forget_motion(input);
    d_gain_variance =
        d_excess + (state.gains.size() > 0 ? d_prior_gain_error : 0) + 1e-30;
    double doubt = 0;
    for (int a = 0; a < state.inputs(); a++)
        doubt += still.doubt(a);
    d_gain_variance += doubt;
    if (still.unreviewed_samples() < REVIEW_CHIRPS * how.chirp_length && doubt < NEW_BAND)
        return;
    d_must_solve |= still.is_due() || how.known_noise;
    d_calm &= !how.known_noise;
    if (!how.known_noise &&
        (urgent || d_must_solve || !d_calm ||
         still.unreviewed_samples() >= REVIEW_FRAMES * d_frame_samples ||
         d_since_review >= LONGEST_REVIEW_FRAMES * d_frame_samples))
        d_must_solve |= review(state, how);
    // The quiet samples before a change outweigh those after it, so the next epoch is
    // reviewed too.
    // Under a narrow tx the power rises and falls by chance.
    d_calm &= !urgent || d_bandwidth < NARROW;
    if (!d_must_solve || !(may_spend() || how.known_noise || !state.is_known()))
        return;

    d_must_solve = false;
    const auto add_prediction = [&](float factor) {
        for (int b = 0; b < BRANCHES_PER_TX * state.inputs(); b++)
            add_product(d_epoch.error,
                        d_epoch.branch(b),
                        still.response()[b],
                        factor,
                        bins_of(b));
    };
    const double before = d_epoch.error_energy();
    add_prediction(1);
    const bool was_known = state.is_known();
    spend(SECONDS_A_MULTIPLICATION * still.solve(NEGLIGIBLE * how.floor));
    // A wild turn that has smeared the taps away would keep any from being learnt again.
    if (was_known && !state.is_known() && std::abs(state.turn) * FRAME > 1)
        return state.clear();
    add_prediction(-1);
    note_progress(
        d_epoch, before, d_epoch.error_energy(), still.freedom(d_epoch.bandwidth));
}

// Progress counts only if so many parameters could not have made it on a remote signal.
void learner::note_progress(const evidence& frame,
                            double before,
                            double after,
                            int parameters)
{
    const double independent = frame.bandwidth * frame.samples;
    const double spare = independent - std::min(2.0 * parameters, independent / 2);
    if (!(spare * std::log(before / after) > CERTAIN + parameters))
        return;
    d_revised = true, d_progressed |= before > PROGRESS * after;
}

double learner::gain_error(const channel& state) const
{
    if (state.gains.size() != d_gain_information.rows())
        return state.gains.size() > 0 ? HIGHEST_FLOOR : 0;
    return state.gains.expected_error(d_gain_information);
}

double learner::error(const channel& state) const
{
    return state.still.expected_error() + gain_error(state) + d_excess;
}

} // namespace gr::fdsic::kernel
