#include "kernel/filter/calibrated_filter.h"

#include <stdexcept>

namespace gr::fdsic::kernel {

calibrated_filter::calibrated_filter(const filter_design& design)
    : dc(design.dc),
      predicted_residual(design.predicted_residual),
      expected_error(design.expected_error),
      d_banks(design.paths.begin(), design.paths.end()),
      d_echoes(design.echoes.begin(), design.echoes.end())
{
    if (d_banks.empty() || !is_usable(dc) || !std::isfinite(predicted_residual) ||
        !std::isfinite(expected_error))
        throw std::invalid_argument("its values are not all finite");
}

int calibrated_filter::taps() const
{
    int count = TAPS * d_echoes.size();
    for (const fir_bank& bank : d_banks)
        count += bank.taps();
    return count;
}

void calibrated_filter::predict(const channel_pointers& tx, int count, sample* out) const
{
    std::fill_n(out, count, 0);
    for (const fir_bank& bank : d_banks)
        bank.add_prediction(tx[bank.input], count, out);
    for (const echo_bank& bank : d_echoes)
        bank.add_prediction(tx[bank.input], count, out);
}

} // namespace gr::fdsic::kernel
