#pragma once

#include <gnuradio/block.h>
#include <gnuradio/fdsic/api.h>
#include <gnuradio/fdsic/settings.h>
#include <optional>
#include <variant>

namespace gr::fdsic {

/*!
 * \brief Lines tx up with rx: output 0 is tx[n - delay], output 1 is rx[n].
 *
 * Output 0 is zero until the delay is known, and runs 48 samples past the end of rx,
 * which a filter needs for rx's last samples. Bursts are placed where rx shows them.
 * With several channels the ports are every tx, each with its own delay, then every rx.
 */
class FDSIC_API align : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<align>;
    //! One for every tx, or one for each.
    using delays =
        std::variant<std::optional<int64_t>, std::vector<std::optional<int64_t>>>;

    /*!
     * \param delay in samples, of either sign; searched for when absent
     * \param max_delay how far to search first on each side
     * \param samp_rate turns time stamps into samples, unless rx has an rx_rate tag
     * \param watch search again when the streams slip
     * \param live whether a radio sets the pace; when absent, an rx_time tag says so
     */
    static sptr make(const delays& delay = {},
                     int max_delay = 65536,
                     double samp_rate = 25e6,
                     bool watch = true,
                     std::optional<bool> live = {},
                     int tx_channels = 1,
                     int rx_channels = 1);
    static sptr make_from(const settings& given);
};

} // namespace gr::fdsic
