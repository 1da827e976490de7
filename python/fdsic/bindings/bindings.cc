#include <pybind11/complex.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "commands.h"
#include "usrp_sinks.h"
#include <gnuradio/fdsic/align.h>
#include <gnuradio/fdsic/alpha_normalizer.h>
#include <gnuradio/fdsic/calibration_capture.h>
#include <gnuradio/fdsic/stride_decimator.h>
#include <gnuradio/fdsic/subtract.h>

namespace py = pybind11;
using namespace py::literals;
using namespace gr::fdsic;

template <typename Block>
using block_class = py::class_<Block, gr::block, gr::basic_block, std::shared_ptr<Block>>;

void bind_dead_threads(py::module& m);
void bind_usrp_streams(py::module& m);

PYBIND11_MODULE(fdsic_python, m)
{
    py::module::import("gnuradio.gr");
    py::module::import("fdsic_core.kernel"); // for the settings

    block_class<align>(m, "align", "Lines tx up with rx.")
        .def_static("make_from", &align::make_from)
        .def(py::init(&align::make),
             "delay"_a = py::none(),
             "max_delay"_a = 65536,
             "samp_rate"_a = 25e6,
             "watch"_a = true,
             "live"_a = py::none(),
             "tx_channels"_a = 1,
             "rx_channels"_a = 1);

    block_class<calibration_capture>(
        m, "calibration_capture", "Cuts calibration windows.")
        .def_static("make_from", &calibration_capture::make_from)
        .def(py::init(&calibration_capture::make),
             "intervals"_a = std::vector<calibration_capture::interval>{},
             "period"_a = 0,
             "length"_a = 65536,
             "tag"_a = "calibrate",
             "warm_up"_a = false,
             "tx_channels"_a = 1,
             "rx_channels"_a = 1,
             "automatic_length"_a = 0);

    block_class<stride_decimator>(m, "stride_decimator", "Picks a window's examples.")
        .def(py::init(&stride_decimator::make), "bandwidth"_a = 0.0);

    block_class<alpha_normalizer>(
        m, "alpha_normalizer", "Divides a window's rx by its gain.")
        .def(py::init(&alpha_normalizer::make));

    block_class<subtract>(m, "subtract", "Subtracts filtered, aligned tx from rx.")
        .def_static("make_from", &subtract::make_from)
        .def(py::init(&subtract::make),
             "track"_a = true,
             "status_interval"_a = 1 << 20,
             "samp_rate"_a = 25e6,
             "tx_channels"_a = 1,
             "rx_channels"_a = 1,
             "live"_a = py::none())
        .def("freeze", &subtract::freeze)
        .def("bypass", &subtract::bypass)
        .def("set_freeze", &subtract::set_freeze, "freeze"_a)
        .def("set_bypass", &subtract::set_bypass, "bypass"_a)
        .def("recalibrate", &subtract::recalibrate)
        .def("channel",
             &subtract::channel,
             "receiver"_a = 0,
             py::call_guard<py::gil_scoped_release>())
        .def("status", &subtract::status, "receiver"_a = 0);

    bind_dead_threads(m);
    bind_usrp_streams(m);

    // pmt's own conversion goes through a Python list, one object per sample.
    m.def("samples_of", [](const pmt::pmt_t& vector) {
        size_t length;
        const gr_complex* samples = pmt::c32vector_elements(vector, length);
        return py::array_t<gr_complex>(length, samples);
    });

    m.def("owners", [](const gr::basic_block& block) {
        return block.weak_from_this().use_count();
    });

    m.def("outlive_usrp_sinks", &outlive_usrp_sinks, "subscriber"_a);
    m.def("parse_commands", &parse_commands, "message"_a);
}
