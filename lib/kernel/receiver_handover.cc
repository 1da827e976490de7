// How a filter enters a receiver's state. Both are beliefs about one channel, so their
// predictions are averaged by their information, and the state learns that average as if
// it were rx.
#include "kernel/receiver.h"

namespace gr::fdsic::kernel {

namespace {
// Shares of the residual that a filter expects: its error if its model cannot say, and
// the state's error from which a filter that may have fitted a remote signal is the
// better.
constexpr double UNSTATED = 0.1, BETTER = 0.5;
constexpr double CHANCE = 1.5; // times the noise, that the last few samples can show
constexpr double UNSEEN = 3;   // times the error in those few, that a frame can hold
constexpr double LEAST_WEIGHT = 0.05; // of a filter that is worth a lesson
constexpr double CONTRADICTED = 4; // times the error that the state or the filter expects
// The noise of a lesson, against the error of what it teaches. A frame at this noise
// copies the mean closely, and the information is then brought down to what is really
// known. Under a narrow tx the taps are nearly alike, and so close a fit would be
// unstable.
constexpr double COPY_NOISE = 4, NARROW_COPY_NOISE = 32;
} // namespace

// With the filter's prediction in the place of rx.
predicted_frame receiver::disagreement(const transmitters& tx)
{
    d_teacher->predict(samples_of(tx, FRAME), FRAME, d_mended.data());
    state.predict(spectra_of(tx), FRAME, 0, d_prediction.data());
    predicted_frame frame{
        d_mended.data(), 0, d_prediction.data(), d_scratch.data(), FRAME
    };
    frame.compare();
    return frame;
}

bool receiver::begin_teaching(const transmitters& tx,
                              const sample* rx,
                              int count,
                              double error)
{
    // An automatic filter may have fitted a remote signal, which only new samples show.
    // A frame of a narrow tx holds too few that are independent of the filter's own.
    if (!d_teacher_is_quiet && learning.bandwidth() < NARROW)
        return d_teacher.reset(), false;
    const double apart = disagreement(tx).whole().residual / FRAME;
    double residual = d_teacher->predicted_residual;
    if (!d_teacher_is_quiet) {
        predicted_frame next{
            rx, d_teacher->dc, &d_mended[FRAME - count], d_scratch.data(), count
        };
        next.compare();
        residual = std::max(residual, next.whole().residual / count);
    }
    // What moves is noise to a filter.
    double theirs = !state.motions.empty() ? residual
                    : d_teacher->expected_error > 0 && d_teacher_is_quiet
                        ? std::max(d_teacher->expected_error, TOLERATED * residual)
                        : UNSTATED * residual;
    const double expected = error * d_supervisor.interference();
    double ours = expected, weight = !state.is_known() || ours > BETTER * residual;
    // One frame of a narrow tx cannot show which is the better, so the surer is believed.
    if (state.is_known() && d_teacher_is_quiet && learning.bandwidth() >= NARROW) {
        // Where they differ by more than they expect, the end of the interval shows how
        // much of that can be the state's error.
        const double most = UNSEEN * (d_last_power - CHANCE * residual);
        ours = std::max(ours, std::min(apart - theirs, most));
        theirs = std::max(theirs, apart - ours);
        weight =
            ours > CONTRADICTED * std::max(expected, theirs) ? 1 : ours / (ours + theirs);
    } else if (d_teacher_is_quiet && !state.has_movers() && ours > theirs) {
        weight = 1;
    }
    // A line of tx at DC is divided between the taps and DC as each fit happens to.
    const bool line =
        std::any_of(tx.begin(), tx.end(), [](auto& t) { return t.has_dc(); });
    if (weight == 1 || (d_teacher_is_quiet && !line))
        d_dc.restart(d_teacher->dc), d_quiet_dc.reset();
    if (d_teacher_is_quiet)
        d_quiet_dc = d_dc.value();
    if (!(weight > LEAST_WEIGHT))
        return d_teacher.reset(), false;
    if (weight == 1)
        state.clear(), d_leakage.restart();
    // The filter may already hold what earlier ones taught, so no information is counted
    // twice.
    d_joined = { weight,
                 residual,
                 weight == 1 ? theirs : std::min(ours, theirs),
                 energy(d_mended.data(), FRAME) / FRAME,
                 state.still.information() };
    learning.drop_epoch();
    return true;
}

void receiver::teach(const transmitters& tx, bool repeated)
{
    const double error = std::min(d_joined.error, UNSTATED * d_joined.residual);
    d_lesson = { LOWEST_FLOOR,
                 false,
                 (learning.bandwidth() < NARROW ? NARROW_COPY_NOISE : COPY_NOISE) *
                     error };
    if (repeated)
        return learning.repeat(state, tx, d_lesson);
    predicted_frame frame = disagreement(tx);
    each(FRAME,
         [y = d_mended.data(), step = frame.residual, weight = float(d_joined.weight)](
             int i) {
             put(y, i, at(y, i) - at(step, i) * (1 - weight)),
                 put(step, i, at(step, i) * weight);
         });
    learning.learn(state, tx, frame.rx, 0, frame.residual, FRAME, d_lesson);
}

double receiver::end_teaching()
{
    const double share = std::clamp(state.still.expected_error() * d_joined.interference /
                                        (d_joined.error + 1e-300),
                                    1e-6,
                                    1.0);
    if (state.is_known())
        state.still.discount(share, d_joined.before),
            d_supervisor.expect(d_joined.residual);
    d_teacher.reset();
    learning.advance(0);
    return state.is_known() ? share : 1;
}

} // namespace gr::fdsic::kernel
