// The kernel, for fdsic_core.Canceller. Nothing here needs GNU Radio.
#include <pybind11/complex.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernel/canceller.h"

namespace py = pybind11;
using namespace py::literals;
using gr::fdsic::settings;
using namespace gr::fdsic::kernel;

namespace {
using samples = py::array_t<sample, py::array::c_style>;
// The samples, whether they are the last, and their tags as (index, key, value).
using port =
    std::tuple<samples, bool, std::vector<std::tuple<int64_t, std::string, py::object>>>;

template <typename T>
std::vector<T> to_vector(py::handle item)
{
    const py::array_t<T, py::array::c_style | py::array::forcecast> array(
        py::reinterpret_borrow<py::object>(item));
    return { array.data(), array.data() + array.size() };
}

fields to_fields(py::handle message);

value to_value(py::handle item)
{
    if (item.is_none())
        return {};
    if (py::isinstance<py::bool_>(item))
        return item.cast<bool>();
    if (py::isinstance<py::int_>(item))
        return item.cast<int64_t>();
    if (py::isinstance<py::float_>(item))
        return item.cast<double>();
    if (py::isinstance<py::str>(item)) // an error's text may hold what is not Unicode
        return item.attr("encode")("errors"_a = "replace").cast<std::string>();
    if (py::isinstance<py::dict>(item))
        return to_fields(item);
    if (py::isinstance<py::array>(item))
        return item.cast<py::array>().dtype().kind() == 'c'
                   ? value(to_vector<sample>(item))
                   : value(to_vector<double>(item));
    if (!py::isinstance<py::sequence>(item))
        return item.cast<std::complex<double>>();
    values list;
    for (const py::handle part : item)
        list.push_back(to_value(part));
    return list;
}

fields to_fields(py::handle message)
{
    fields result;
    for (const auto& [name, item] : message.cast<py::dict>())
        result[name.cast<std::string>()] = to_value(item);
    return result;
}

struct to_python {
    template <typename T>
    py::object operator()(const T& scalar)
    {
        return py::cast(scalar);
    }
    template <typename T>
    py::object operator()(const std::vector<T>& array)
    {
        return py::array_t<T>(array.size(), array.data());
    }
    py::object operator()(const values& items)
    {
        py::list list;
        for (const value& item : items)
            list.append(item.visit(*this));
        return list;
    }
    py::object operator()(const fields& message)
    {
        py::dict dict;
        for (const auto& [name, item] : message)
            dict[name.c_str()] = item.visit(*this);
        return dict;
    }
};

// Writes to each row of `out` from its sample `first` on.
int run(canceller& c,
        const std::vector<port>& ports,
        int64_t rx_end,
        samples out,
        int64_t first)
{
    input_ports in;
    for (const auto& [given, is_last, tags] : ports) {
        in.push_back({ given.data(), given.size(), is_last });
        for (const auto& [index, key, item] : tags)
            in.back().tags.push_back({ index, key, to_value(item) });
    }
    std::vector<sample*> rows;
    for (int j = 0; j < out.shape(0); j++)
        rows.push_back(out.mutable_data(j, first));
    const int space = std::min<int64_t>(out.shape(1) - first, 1 << 30);
    const py::gil_scoped_release release;
    return c.run(std::move(in), rx_end, rows.data(), space);
}

template <std::atomic<bool> subtractor::*FLAG>
void bind_flag(py::class_<canceller>& c, const char* name)
{
    c.def_property(
        name,
        [](canceller& self) { return bool(self.subtracting.*FLAG); },
        [](canceller& self, bool on) { self.subtracting.*FLAG = on; });
}

void bind_canceller(py::module& m)
{
    py::class_<canceller> c(m, "Kernel");
    c.def(py::init<const settings&>())
        .def("run", &run, "ports"_a, "rx_end"_a, "out"_a.noconvert(), "first"_a)
        .def("taken", &canceller::taken)
        .def("is_finished", &canceller::is_finished)
        .def("take_windows",
             [](canceller& self, int receiver) {
                 py::list windows;
                 for (const fields& window : self.take_windows(receiver))
                     windows.append(to_python()(window));
                 return windows;
             })
        .def("awaits_filter",
             [](canceller& self) { return self.subtracting.inbox.is_waiting(); })
        .def("receive_filter",
             [](canceller& self, py::dict message) {
                 self.subtracting.receive_filter(to_fields(message));
             })
        .def("channel",
             [](canceller& self, int receiver) {
                 return to_python()(self.subtracting.channel(receiver));
             })
        .def("take_channels",
             [](canceller& self) {
                 py::list messages;
                 for (const fields& message :
                      std::exchange(self.subtracting.channels, {}))
                     messages.append(to_python()(message));
                 return messages;
             })
        .def("status", [](canceller& self, int receiver) {
            return to_python()(self.subtracting.status(receiver));
        });
    bind_flag<&subtractor::frozen>(c, "frozen");
    bind_flag<&subtractor::bypassed>(c, "bypassed");
    bind_flag<&subtractor::recalibrating>(c, "recalibrating");
}

void bind_settings(py::module& m)
{
#define FIELD(name) def_readwrite(#name, &settings::name)
    py::class_<settings>(m, "Settings")
        .def(py::init())
        .def("check", [](const settings& self) { checked(self); })
        .FIELD(samp_rate)
        .FIELD(tx_channels)
        .FIELD(rx_channels)
        .FIELD(track)
        .FIELD(live)
        .FIELD(delays)
        .FIELD(max_delay)
        .FIELD(intervals)
        .FIELD(period)
        .FIELD(length)
        .FIELD(automatic_length)
        .FIELD(tag)
        .FIELD(warm_up)
        .FIELD(on_request)
        .FIELD(bandwidth)
        .FIELD(keep_moving)
        .FIELD(keep_tx)
        .FIELD(rx_offset_hz)
        .FIELD(channel_rate_hz)
        .FIELD(status_interval);
#undef FIELD
}
} // namespace

void bind_delay_search(py::module& m);

PYBIND11_MODULE(kernel_python, m)
{
    bind_settings(m);
    bind_canceller(m);
    bind_delay_search(m);
    m.attr("FRAME") = FRAME, m.attr("TAPS") = TAPS, m.attr("EARLY_TAPS") = EARLY_TAPS;
    m.def("simd_targets", &simd_targets);
    m.def("use_simd_target", &use_simd_target, "name"_a);
    m.def("multiply_adds", &multiply_adds, "rounds"_a);
}
