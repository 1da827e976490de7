#pragma once

#include <gnuradio/block.h>
#include <gnuradio/fdsic/api.h>
#include <gnuradio/fdsic/settings.h>
#include <optional>

namespace gr::fdsic {

//! \brief Subtracts the interference from rx. The inputs are every tx, then every rx.
class FDSIC_API subtract : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<subtract>;

    /*!
     * \param track follow the channel, with or without filters, and never make rx louder
     * \param status_interval samples between status messages
     * \param samp_rate in Hz; it sets the length of a frame, and the unit of Doppler
     * \param tx_channels from 1 to 8
     * \param rx_channels from 1 to 8, each with an output
     * \param live whether a radio sets the pace; by default, rx_time tags mean so
     */
    static sptr make(bool track = true,
                     int64_t status_interval = 1 << 20,
                     double samp_rate = 25e6,
                     int tx_channels = 1,
                     int rx_channels = 1,
                     std::optional<bool> live = std::nullopt);
    //! It has one more input, for the output of calibration_capture::make_from.
    static sptr make_from(const settings& given);

    //! Stop adapting, and take no new filters.
    virtual void set_freeze(bool freeze) = 0;
    virtual bool freeze() const = 0;
    //! Pass rx through, while still learning.
    virtual void set_bypass(bool bypass) = 0;
    virtual bool bypass() const = 0;
    //! Ask calibration_capture for new windows.
    virtual void recalibrate() = 0;
    //! The latest status message of one receiver.
    virtual pmt::pmt_t status(int receiver = 0) const = 0;
    //! A channel message of one receiver, for the last sample that has been put out.
    virtual pmt::pmt_t channel(int receiver = 0) const = 0;
};

} // namespace gr::fdsic
