#pragma once

#include <gnuradio/block.h>
#include <gnuradio/fdsic/api.h>

namespace gr::fdsic {

//! \brief Picks a window's context examples, a multiple of d = ceil(1/bandwidth) apart.
class FDSIC_API stride_decimator : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<stride_decimator>;

    //! \param bandwidth share of the sample rate that tx occupies; 0 measures it
    static sptr make(double bandwidth = 0);
};

} // namespace gr::fdsic
