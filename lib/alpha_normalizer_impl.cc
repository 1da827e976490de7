#include "window_stage.h"
#include <gnuradio/fdsic/alpha_normalizer.h>
#include <gnuradio/io_signature.h>

namespace gr::fdsic {

class alpha_normalizer_impl : public alpha_normalizer, public window_stage
{
public:
    alpha_normalizer_impl()
        : gr::block("alpha_normalizer",
                    io_signature::make(0, 0, 0),
                    io_signature::make(0, 0, 0))
    {
    }

private:
    kernel::fields process(const kernel::fields& window) override
    {
        return kernel::remove_alpha(window);
    }
};

alpha_normalizer::sptr alpha_normalizer::make()
{
    return gnuradio::make_block_sptr<alpha_normalizer_impl>();
}

} // namespace gr::fdsic
