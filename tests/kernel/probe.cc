// The kernel's classes as they are, for the tests beside this file. Never installed.
#include "kernel/guard/output_guard.h"
#include "kernel/guard/supervisor.h"
#include "kernel/track/amplifier_belief.h"
#include "kernel/track/dc_tracker.h"
#include "kernel/track/local_gains.h"
#include "kernel/track/phase_smoother.h"

#include <pybind11/complex.h>
#include <pybind11/eigen.h>
#include <pybind11/stl.h>

namespace py = pybind11;
using namespace gr::fdsic::kernel;

PYBIND11_MAKE_OPAQUE(transmitters)

// Samples cross as arrays, and are copied each way.
template <>
struct py::detail::type_caster<spectrum> {
    PYBIND11_TYPE_CASTER(spectrum, _("samples"));

    bool load(handle from, bool)
    {
        const auto given =
            array_t<sample, array::c_style | array::forcecast>::ensure(from);
        if (given)
            value.assign(given.data(), given.data() + given.size());
        return bool(given);
    }
    static handle cast(const spectrum& from, return_value_policy, handle)
    {
        return array_t<sample>(from.size(), from.data()).release();
    }
};

namespace {

// A predicted_frame that owns its samples.
struct owned_frame {
    owned_frame(const spectrum& received, const spectrum& predicted, sample dc)
        : rx(received), prediction(predicted), residual(rx.size())
    {
        view = { rx.data(), dc, prediction.data(), residual.data(), int(rx.size()) };
        view.compare();
    }

    spectrum rx, prediction, residual;
    predicted_frame view{};
};

time_window window_of(const std::vector<float>& weights)
{
    time_window window;
    window.count = weights.size();
    std::copy(weights.begin(), weights.end(), &window.weight[window.first()]);
    return window;
}

void bind_basis(py::module& m)
{
    py::class_<iq_image>(m, "Image")
        .def(py::init<complex, double, double>())
        .def_readonly("gain", &iq_image::gain)
        .def_readonly("phase", &iq_image::phase)
        .def_readonly("turn", &iq_image::turn);

    // Both phases of a tile, then each term and the image under the window.
    m.def("amplify",
          [](const spectrum& buffer,
             int first,
             const std::vector<float>& window,
             float scale,
             const iq_image& image,
             const term_weights& weights) {
              const amplifier_curve curve(weights);
              std::vector<spectrum> out(2 + TERMS + 1, spectrum(window.size()));
              amplifier_input input;
              input.load(buffer.data(), first, window.size(), scale, image);
              input.send(curve, out[0].data(), out[1].data());
              for (int term = 0; term < TERMS; term++)
                  input.add_term(term, window.data(), 1, out[2 + term].data());
              input.add_image(curve, window.data(), 1, out.back().data());
              return out;
          });

    py::class_<repetition>(m, "Repetition")
        .def(py::init<>())
        .def("push",
             [](repetition& r, const spectrum& tx, float bandwidth) {
                 spectrum earlier(tx.size());
                 const bool repeats =
                     r.push(tx.data(), tx.size(), bandwidth, earlier.data());
                 return std::pair(repeats, earlier);
             })
        .def("chirp_length", &repetition::chirp_length)
        .def("nothing_new", &repetition::nothing_new)
        .def("loop_length", &repetition::loop_length);

    py::class_<transmitters>(m, "Transmitters")
        .def(py::init<size_t>())
        .def(
            "at",
            [](transmitters& all, int a) -> transmitter& { return all.at(a); },
            py::return_value_policy::reference_internal);
    py::class_<transmitter>(m, "Transmitter")
        .def("take",
             [](transmitter& t, const spectrum& tx) {
                 return t.take(tx.data(), tx.size() - BEFORE - AFTER, true);
             })
        .def("send", [](transmitter& t, float bandwidth) { t.send(bandwidth); })
        .def("set_amplifier",
             [](transmitter& t, const term_weights& weights, const iq_image& image) {
                 t.set_amplifier(amplifier_curve(weights), image);
             })
        .def("sent", &transmitter::sent)
        .def("image", &transmitter::image, py::return_value_policy::copy)
        .def("scale", [](transmitter& t) { return t.level().scale(); })
        .def("is_partly_repeated", &transmitter::is_partly_repeated)
        .def("new_part",
             [](transmitter& t, const std::vector<float>& window, int lag) {
                 branch_spectra out{ spectrum(BINS), spectrum(BINS) };
                 return t.new_part(window_of(window), lag, out), out;
             })
        .def("new_terms", [](transmitter& t, const std::vector<float>& window, int lag) {
            std::vector<spectrum> out(TERMS + 1, spectrum(BINS));
            return t.new_terms(window_of(window), lag, out.data()), out;
        });
}

void bind_least_squares(py::module& m)
{
    py::class_<evidence>(m, "Evidence")
        .def(py::init<int>())
        .def("measure",
             [](evidence& e,
                const spectrum& residual,
                const transmitters& tx,
                const std::vector<int>& lags) {
                 spectrum buffer(END);
                 std::copy(
                     residual.begin(), residual.end(), buffer.end() - residual.size());
                 return e.measure(buffer, residual.size(), tx, lags, 1e-20);
             })
        .def("window",
             [](evidence& e) {
                 const float* weight = e.window.weight.data();
                 return std::vector<float>(weight + e.window.first(), weight + END);
             })
        .def("error_energy", &evidence::error_energy)
        .def_readwrite("error", &evidence::error)
        .def_readwrite("sent", &evidence::sent)
        .def_readwrite("whitening", &evidence::whitening)
        .def_readwrite("sounded", &evidence::sounded)
        .def_readonly("time", &evidence::time)
        .def_readonly("bandwidth", &evidence::bandwidth);

    py::class_<normal_equations>(m, "NormalEquations")
        .def(py::init<int>())
        .def("add", &normal_equations::add)
        .def("absorb", &normal_equations::absorb)
        .def("move", &normal_equations::move)
        .def("forget", &normal_equations::forget)
        .def("information", &normal_equations::information)
        .def("levels", &normal_equations::levels)
        .def("gradient", [](normal_equations& n, int branch, const responses& now) {
            spectrum out;
            return n.gradient(branch, now, out), out;
        });

    // The taps of each branch, and the nats that they explain.
    m.def("solve_sparse",
          [](const normal_equations& n,
             const std::vector<std::pair<int, int>>& places,
             double least_share) {
              std::vector<tap_place> candidates;
              for (const auto& [branch, lag] : places)
                  candidates.push_back({ branch, lag });
              const sparse_solution found = solve_sparse(n, candidates, least_share);
              return std::pair(found.taps, found.explained);
          });

    py::class_<echo_shape>(m, "EchoShape")
        .def(py::init<double>())
        .def("add", &echo_shape::add)
        .def("solve", &echo_shape::solve)
        .def("mean_gain", &echo_shape::mean_gain)
        .def("first_lag", &echo_shape::first_lag)
        .def("taps", &echo_shape::taps, py::return_value_policy::copy)
        .def("response", &echo_shape::response);
}

void bind_state(py::module& m)
{
    py::enum_<gains::kind>(m, "Kind")
        .value("level", gains::kind::level)
        .value("delay", gains::kind::delay)
        .value("echo", gains::kind::echo);
    py::class_<gains>(m, "Gains")
        .def(py::init<>())
        .def("size", &gains::size)
        .def("add", &gains::add)
        .def("remove", &gains::remove)
        .def("loosen", &gains::loosen)
        .def("allow_jump", &gains::allow_jump)
        .def("shift", &gains::shift)
        .def("coast", &gains::coast)
        .def("advance", &gains::advance)
        .def("admit", &gains::admit)
        .def("update", &gains::update)
        .def("value", &gains::value)
        .def("velocity", &gains::velocity)
        .def("doppler", &gains::doppler)
        .def("acceleration", &gains::acceleration)
        .def("expected_error", &gains::expected_error);

    py::class_<finding>(m, "Finding")
        .def(
            py::init([](int input, gains::kind type, double lag, Eigen::VectorXcd error) {
                return finding{ 0, input, type, lag, error };
            }))
        .def_readonly("nats", &finding::nats)
        .def_readonly("kind", &finding::type)
        .def_readonly("lag", &finding::lag)
        .def_readonly("error", &finding::error);
    py::class_<innovation>(m, "Innovation")
        .def_readonly("strongest", &innovation::strongest)
        .def_readonly("kept", &innovation::kept)
        .def_readonly("forgets", &innovation::forgets)
        .def_readonly("excess", &innovation::excess);
    m.def("innovation",
          [](const spectrum& gradient,
             const spectrum& information,
             const per_band<float>& fresh,
             const per_band<float>& old,
             const spectrum& response,
             const Eigen::VectorXcd& taps,
             const responses& movers) {
              std::vector<motion_view> moving;
              for (const spectrum& mover : movers)
                  moving.push_back({ gains::kind::echo, &mover });
              return test_innovation(
                  gradient, information, fresh, old, response, taps, moving, 0);
          });

    py::class_<still_taps>(m, "StillTaps")
        .def("add", &still_taps::add)
        .def("solve", &still_taps::solve)
        .def("take_over", &still_taps::take_over)
        .def("taps", &still_taps::taps, py::return_value_policy::copy);
    py::class_<channel>(m, "Channel")
        .def(py::init<int, double>())
        .def_readonly("still", &channel::still)
        .def_readonly("gains", &channel::gains)
        .def_readwrite("rotor", &channel::rotor)
        .def_readwrite("turn", &channel::turn)
        .def_readwrite("image", &channel::image)
        .def("is_known", &channel::is_known)
        .def("advance", &channel::advance)
        .def("settle", &channel::settle)
        .def("forget_motion", &channel::forget_motion)
        .def("shift", &channel::shift)
        .def("jump", &channel::jump)
        .def("follow", &channel::follow)
        .def("predict",
             [](channel& c, const std::vector<transmitter*>& tx, int count) {
                 sent_spectra sent{};
                 for (size_t a = 0; a < tx.size(); a++)
                     sent[a] = &tx[a]->sent();
                 spectrum out(FRAME);
                 c.predict(sent, count, 0, out.data());
                 return out.resize(count), out;
             })
        .def("derotate", [](channel& c, spectrum samples) {
            return c.derotate(samples.data(), samples.size(), samples.data()), samples;
        });
}

void bind_trackers(py::module& m)
{
    py::class_<learner>(m, "Learner")
        .def(py::init<int, double>())
        .def("advance", &learner::advance)
        .def("drop_epoch", &learner::drop_epoch)
        .def("has_epoch", [](learner& l) { return l.epoch() != nullptr; })
        .def("learn",
             [](learner& l,
                channel& c,
                const transmitters& tx,
                owned_frame& f,
                bool risen) {
                 const predicted_frame& v = f.view;
                 l.learn(
                     c, tx, v.rx, v.dc, v.residual, v.count, { LOWEST_FLOOR, risen, {} });
             });
    py::class_<amplifier_belief>(m, "AmplifierBelief")
        .def(py::init<int, int, double>())
        .def("advance", &amplifier_belief::advance)
        .def("apply", &amplifier_belief::apply)
        .def("rx_image", &amplifier_belief::rx_image)
        .def("learn",
             [](amplifier_belief& a,
                transmitter& tx,
                int receiver,
                channel& c,
                learner& l) {
                 a.learn(tx, receiver, c, l, { LOWEST_FLOOR, false, {} });
             });

    m.def("local_gains",
          [](const spectrum& residual, const spectrum& signal, double bandwidth) {
              return local_gains(residual.data(), signal.data(), signal.size(), bandwidth)
                  .left();
          });

    py::class_<band_verdict>(m, "BandVerdict")
        .def_readonly("kept", &band_verdict::kept)
        .def_readonly("heeded", &band_verdict::heeded)
        .def_readonly("moved", &band_verdict::moved);
    py::class_<tx_bands>(m, "TxBands")
        .def(py::init<>())
        .def("take", &tx_bands::take)
        .def("stays", &tx_bands::stays)
        .def("familiar_share", &tx_bands::familiar_share);

    py::class_<phase_smoother>(m, "PhaseSmoother")
        .def(py::init<>())
        .def("is_on", &phase_smoother::is_on)
        .def("rms_radians", &phase_smoother::rms_radians)
        .def("measure",
             [](phase_smoother& s, owned_frame& f) {
                 s.measure(f.view.prediction, f.view.residual, nullptr, f.view.count);
             })
        .def("remove", [](phase_smoother& s, owned_frame& f, double bandwidth) {
            s.remove(f.view.prediction, f.view.residual, f.view.count, bandwidth);
            s.restore_level(f.view.residual, f.view.count, bandwidth < NARROW);
        });

    py::class_<dc_tracker>(m, "DcTracker")
        .def(py::init<>())
        .def("value", &dc_tracker::value)
        .def("is_ambiguous", &dc_tracker::is_ambiguous)
        .def("measure", [](dc_tracker& d, spectrum residual, sample used) {
            d.measure(sums_of(residual.data(), residual.size()), used);
        });
}

void bind_guard(py::module& m)
{
    py::class_<tile_fit>(m, "TileFit")
        .def_readonly("rx", &tile_fit::rx)
        .def_readonly("rx_ac", &tile_fit::rx_ac)
        .def_readonly("misfit", &tile_fit::misfit)
        .def("error", &tile_fit::error)
        .def("explained", &tile_fit::explained)
        .def("noise", &tile_fit::noise)
        .def("evidence", &tile_fit::evidence);
    py::class_<owned_frame>(m, "Frame")
        .def(py::init<const spectrum&, const spectrum&, sample>())
        .def_readonly("residual", &owned_frame::residual)
        .def("tile", [](owned_frame& f, int index) { return f.view.tiles.at(index); })
        .def("whole", [](owned_frame& f) { return f.view.whole(); });

    py::class_<jumps>(m, "Jumps")
        .def(py::init<>())
        .def("follow",
             [](jumps& j,
                owned_frame& f,
                channel& c,
                const transmitters& tx,
                double bandwidth,
                double usual) { return j.follow(f.view, c, tx, bandwidth, usual); });
    py::class_<output_guard>(m, "OutputGuard")
        .def(py::init<>())
        .def("protect",
             [](output_guard& g,
                const transmitters& tx,
                owned_frame& f,
                double bandwidth) { return g.protect(tx, f.view, bandwidth); });

    py::class_<verdict>(m, "Verdict")
        .def_readonly("learn", &verdict::learn)
        .def_readonly("risen", &verdict::risen)
        .def_readonly("stepped", &verdict::stepped)
        .def_readonly("lost", &verdict::lost);
    py::class_<supervisor>(m, "Supervisor")
        .def(py::init<int>())
        .def("advance", &supervisor::advance)
        .def("judge",
             [](supervisor& s,
                const transmitters& tx,
                owned_frame& f,
                channel& c,
                learner& l,
                bool amplifier_due) {
                 const frame_context context{
                     tx,    f.view.count, mode::adaptive, tx[0].is_active(),
                     false, amplifier_due
                 };
                 return s.judge(context, f.view, c, l);
             })
        .def("observe", [](supervisor& s, owned_frame& f, channel& c, learner& l) {
            s.observe(f.view, c, l);
        });
}

} // namespace

PYBIND11_MODULE(probe, m)
{
    m.attr("BINS") = BINS, m.attr("FRAME") = FRAME, m.attr("TILE") = TILE;
    m.attr("BEFORE") = BEFORE, m.attr("AFTER") = AFTER, m.attr("END") = END;
    m.attr("TAPS") = TAPS, m.attr("EARLY_TAPS") = EARLY_TAPS, m.attr("BANDS") = BANDS;
    m.attr("TERMS") = TERMS, m.attr("ORDERS") = ORDERS;
    m.attr("EDGE_BINS") = py::slice(EDGE_BINS.first, EDGE_BINS.end, 1);
    m.def("frame_length", &frame_length);
    bind_basis(m), bind_least_squares(m), bind_state(m), bind_trackers(m), bind_guard(m);
}
