#include "kernel/window/stages.h"

#include "kernel/window/front_end.h"

namespace gr::fdsic::kernel {

namespace {
const std::vector<sample>& rx_of(const fields& window)
{
    return field<std::vector<sample>>(window, "rx");
}

// It has MARGIN more samples than rx at each end.
const sample* loudest_tx(const fields& window)
{
    const auto& tx = field<std::vector<sample>>(window, "tx");
    const size_t row = rx_of(window).size() + 2 * MARGIN;
    const size_t loudest = field_or<int64_t>(window, "loudest", 0);
    if (rx_of(window).empty() || tx.size() % row != 0 || loudest >= tx.size() / row)
        throw std::invalid_argument("its tx must be 96 samples longer than its rx");
    return &tx[loudest * row];
}
} // namespace

fields pick_examples(const fields& window, double bandwidth)
{
    const size_t length = rx_of(window).size();
    const int stride = choose_stride(loudest_tx(window), length + 2 * MARGIN, bandwidth);
    return { { "stride", stride }, { "examples", choose_examples(length, stride) } };
}

fields remove_alpha(const fields& window)
{
    const sample* tx = loudest_tx(window) + MARGIN;
    std::vector<sample> rx = rx_of(window);
    const auto& examples = field<std::vector<int32_t>>(window, "examples");
    for (const int32_t index : examples)
        if (index < 0 || size_t(index) >= rx.size())
            throw std::invalid_argument("an example lies outside it");
    const std::complex<double> alpha =
        estimate_alpha(tx, rx.data(), examples, number(window, "tx_power"));
    const sample inverse(1.0 / alpha);
    for (sample& y : rx)
        y *= inverse;
    fields changed{ { "alpha", number<std::complex<double>>(window, "alpha") * alpha } };
    changed["rx"] = std::move(rx);
    return changed;
}

} // namespace gr::fdsic::kernel
