#include "kernel/filter/calibrated_filter.h"

#include "kernel/vectorised.h"
#include <utility>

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
    workspace w;
    for (int first = 0; first < count; first += TILE) {
        bool onto = false;
        for (const fir_bank& bank : d_banks) {
            const sample* span = tx[bank.input] + first - MARGIN;
            if (count - first >= TILE) {
                bank.predict(span, std::exchange(onto, true), w);
                continue;
            }
            sample padded[SPAN]{};
            std::copy_n(span, count - first + 2 * MARGIN, padded);
            bank.predict(padded, std::exchange(onto, true), w);
        }
        each(TILE, [&y = w.prediction, to = out + first](int i) {
            put(to, i, { y.re[MARGIN + i], y.im[MARGIN + i] });
        });
    }
    for (const echo_bank& bank : d_echoes)
        bank.add_prediction(tx[bank.input], count, out);
}

} // namespace gr::fdsic::kernel
