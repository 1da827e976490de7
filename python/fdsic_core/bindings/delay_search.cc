#include <pybind11/complex.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernel/sync/delay_search.h"

namespace py = pybind11;
using namespace py::literals;
using namespace gr::fdsic::kernel;

namespace {
using samples = py::array_t<sample, py::array::c_style | py::array::forcecast>;

constexpr int64_t MOST_SAMPLES = 1 << 24;

search_result search(const samples& tx,
                     const samples& rx,
                     std::optional<int64_t> lowest,
                     std::optional<int64_t> highest)
{
    if (tx.ndim() != 1 || rx.ndim() != 1)
        throw std::invalid_argument("tx and rx must be vectors");
    if (tx.size() > MOST_SAMPLES || rx.size() > MOST_SAMPLES)
        throw std::invalid_argument("a search takes at most 16777216 samples of each");
    const py::gil_scoped_release release;
    if (tx.size() == 0 || rx.size() == 0)
        return { tx.size() ? search_result::silent_rx : search_result::silent_tx };
    const int64_t first = std::max<int64_t>(lowest.value_or(-tx.size()), 1 - tx.size());
    const int64_t last = std::min<int64_t>(highest.value_or(rx.size()), rx.size() - 1);
    if (first > last)
        return { search_result::silent_tx };
    std::vector<sample> padded(rx.size() + last - first);
    for (int64_t i = 0; i < int64_t(padded.size()); i++)
        if (i >= last && i - last < tx.size())
            padded[i] = tx.data()[i - last];
    return search_delay(
        std::move(padded), { rx.data(), rx.data() + rx.size() }, last, prefer::causal);
}
} // namespace

void bind_delay_search(py::module& m)
{
    py::class_<search_result>(m, "DelaySearch", "What search_delay found.")
        .def_property_readonly(
            "outcome",
            [](const search_result& r) {
                return std::array{
                    "found", "silent_tx", "silent_rx", "unrelated"
                }[r.outcome];
            },
            "found, silent_tx, silent_rx or unrelated. The rest is 0 unless it is found.")
        .def_readonly("delay", &search_result::delay, "rx[n] holds tx[n - delay].")
        .def_readonly("coherence",
                      &search_result::coherence,
                      "The share of rx's power, DC aside, that this one path explains.")
        .def_readonly("significance",
                      &search_result::significance,
                      "That share over what unrelated signals would give.")
        .def_readonly("rival",
                      &search_result::rival,
                      "The share of the highest peak elsewhere, over this one's.")
        .def_property_readonly("ambiguous",
                               &search_result::ambiguous,
                               "Whether another delay could as well be the right one.");

    m.def(
        "search_delay",
        &search,
        "tx"_a,
        "rx"_a,
        "lowest"_a = py::none(),
        "highest"_a = py::none(),
        "Finds the delay, from lowest to highest, at which rx[n] holds tx[n - delay].\n\n"
        "By default every overlap is tried. Of peaks that tie, one at a delay of 0 or "
        "more\n"
        "is preferred. Samples that are not finite, and tx beyond its ends, count as "
        "zeros.");
}
