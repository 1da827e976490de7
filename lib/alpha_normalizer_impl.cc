#include "kernel/window/front_end.h"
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
    pmt::pmt_t process(const pmt::pmt_t& window, const samples& s) override
    {
        const auto examples = pmt::s32vector_elements(field(window, "examples"));
        for (const int32_t index : examples)
            if (index < 0 || size_t(index) >= s.length)
                throw std::invalid_argument("an example lies outside it");
        const std::complex<double> alpha =
            kernel::estimate_alpha(s.tx + kernel::MARGIN,
                                   s.rx,
                                   examples,
                                   pmt::to_double(field(window, "tx_power")));

        const pmt::pmt_t rx = pmt::make_c32vector(s.length, 0);
        size_t length;
        std::transform(
            s.rx,
            s.rx + s.length,
            pmt::c32vector_writable_elements(rx, length),
            [inverse = gr_complex(1.0 / alpha)](auto y) { return y * inverse; });
        const std::complex<double> earlier = pmt::to_complex(field(window, "alpha"));
        return with_fields(
            window, { { "rx", rx }, { "alpha", pmt::from_complex(earlier * alpha) } });
    }
};

alpha_normalizer::sptr alpha_normalizer::make()
{
    return gnuradio::make_block_sptr<alpha_normalizer_impl>();
}

} // namespace gr::fdsic
