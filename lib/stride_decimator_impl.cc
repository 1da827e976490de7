#include "kernel/settings.h"
#include "window_stage.h"
#include <gnuradio/fdsic/stride_decimator.h>
#include <gnuradio/io_signature.h>

namespace gr::fdsic {

class stride_decimator_impl : public stride_decimator, public window_stage
{
public:
    explicit stride_decimator_impl(double bandwidth)
        : gr::block("stride_decimator",
                    io_signature::make(0, 0, 0),
                    io_signature::make(0, 0, 0)),
          d_bandwidth(bandwidth)
    {
    }

private:
    kernel::fields process(const kernel::fields& window) override
    {
        return kernel::pick_examples(window, d_bandwidth);
    }

    const double d_bandwidth;
};

stride_decimator::sptr stride_decimator::make(double bandwidth)
{
    settings s;
    s.bandwidth = bandwidth;
    return gnuradio::make_block_sptr<stride_decimator_impl>(kernel::checked(s).bandwidth);
}

} // namespace gr::fdsic
