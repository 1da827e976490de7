#include "kernel/window/front_end.h"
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
        if (!(bandwidth >= 0 && bandwidth <= 1))
            throw std::invalid_argument("bandwidth is a share of the sample rate, from 0 "
                                        "to 1; 0 measures it from tx");
    }

private:
    pmt::pmt_t process(const pmt::pmt_t& window, const samples& s) override
    {
        const int stride =
            kernel::choose_stride(s.tx, s.length + 2 * kernel::MARGIN, d_bandwidth);
        const auto examples = kernel::choose_examples(s.length, stride);
        return with_fields(
            window,
            { { "stride", pmt::from_long(stride) },
              { "examples", pmt::init_s32vector(examples.size(), examples) } });
    }

    const double d_bandwidth;
};

stride_decimator::sptr stride_decimator::make(double bandwidth)
{
    return gnuradio::make_block_sptr<stride_decimator_impl>(bandwidth);
}

} // namespace gr::fdsic
