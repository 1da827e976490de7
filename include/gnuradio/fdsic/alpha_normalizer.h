#pragma once

#include <gnuradio/block.h>
#include <gnuradio/fdsic/api.h>

namespace gr::fdsic {

//! \brief Divides a window's rx by the complex gain that its examples show.
class FDSIC_API alpha_normalizer : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<alpha_normalizer>;

    static sptr make();
};

} // namespace gr::fdsic
