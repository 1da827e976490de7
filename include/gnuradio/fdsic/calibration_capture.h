#pragma once

#include <gnuradio/block.h>
#include <gnuradio/fdsic/api.h>
#include <gnuradio/fdsic/settings.h>

namespace gr::fdsic {

/*!
 * \brief Cuts calibration windows from aligned tx and rx, which pass through.
 *
 * The sample at which each window's filter takes effect is tagged on output 0, for
 * subtract. With several channels the ports are every tx, then every rx, and the
 * receivers' windows leave by window0, window1 and so on. Each window holds every tx.
 */
class FDSIC_API calibration_capture : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<calibration_capture>;
    using interval = std::pair<int64_t, int64_t>; //!< start and length, in rx samples

    /*!
     * \param intervals windows to cut; automatic ones begin after the first of them
     * \param period samples from one automatic window to the next; 0 for none
     * \param length of automatic windows, and of triggered ones that name none
     * \param tag key of the stream tag that starts a window; empty for none
     * \param warm_up begin with short automatic windows, even if the period is 0
     * \param automatic_length of automatic windows, if not `length`; 0 for that
     */
    static sptr make(const std::vector<interval>& intervals = {},
                     int64_t period = 0,
                     int64_t length = 65536,
                     const std::string& tag = "calibrate",
                     bool warm_up = false,
                     int tx_channels = 1,
                     int rx_channels = 1,
                     int64_t automatic_length = 0);
    /*!
     * One that copies no samples. Its only output has a byte for each rx sample, and the
     * tags, for the last input of subtract::make_from.
     */
    static sptr make_from(const settings& given);
};

} // namespace gr::fdsic
