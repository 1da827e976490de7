#include "kernel/window/capture.h"
#include "stream_block.h"
#include <gnuradio/fdsic/calibration_capture.h>

namespace gr::fdsic {

namespace {
const pmt::pmt_t TRIGGER = pmt::mp("trigger");
} // namespace

class calibration_capture_impl : public calibration_capture, public stream_block
{
public:
    calibration_capture_impl(const settings& given, bool passes)
        : gr::block("calibration_capture",
                    sample_ports(given.tx_channels + given.rx_channels),
                    passes ? sample_ports(given.tx_channels + given.rx_channels)
                           : sample_ports(0, true)),
          d_passes(passes),
          d_tx_channels(given.tx_channels),
          d_ids{ given.rx_channels },
          d_kernel(given)
    {
        for (int j = 0; j < given.rx_channels; j++) {
            d_ports.push_back(
                pmt::mp("window" + (given.rx_channels > 1 ? std::to_string(j) : "")));
            message_port_register_out(d_ports.back());
        }
        handle("trigger", [this](const pmt::pmt_t& message) {
            d_kernel.trigger(to_fields(message));
        });
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& inputs,
                     gr_vector_void_star& outputs) override
    {
        // subtract names a sample one buffer ahead of its own, which this call cannot
        // pass, and posts that before it frees more space. So no request is ever late.
        handle_queued(TRIGGER);

        kernel::input_ports in = open_ports(inputs, available);
        const std::vector<gr_complex*> out = samples_in(outputs);
        const auto [rx_count, rx_ended] =
            kernel::in_step(in, d_passes ? d_tx_channels : 0);
        int64_t tx_count = INT64_MAX; // past its end, tx is zero
        for (int a = 0; a < d_tx_channels; a++)
            if (!in[a].is_last)
                tx_count = std::min(tx_count, in[a].count);
        if (rx_ended && rx_count == 0 && (d_tail >= 0 || tx_count >= kernel::MARGIN))
            return finish(in, out, space);
        const int count = std::min<int64_t>({ space, rx_count, tx_count });
        if (count == 0) {
            wait_for_input(100'000);
            return 0;
        }
        if (!d_passes)
            std::fill_n(static_cast<char*>(outputs[0]), count, 0);
        for (size_t port = 0; port < in.size() && d_passes; port++) {
            const int given = std::min<int64_t>(count, in[port].count);
            std::fill(std::copy_n(in[port].samples, given, out[port]),
                      out[port] + count,
                      gr_complex{});
            in[port].samples = out[port];
            forward(in[port].tags, port, given);
        }
        // With nobody to compute a filter, subtract must not be told to wait for one.
        for (const kernel::stream_tag& due : d_kernel.push(in, count))
            if (!pmt::is_null(message_subscribers(
                    d_ports[d_ids.receiver(*due.value.as<int64_t>())])))
                forward({ due }, 0);
        publish();
        for (size_t port = 0; port < in.size(); port++)
            consume(port, std::min<int64_t>(count, in[port].count));
        return count;
    }

private:
    void reset() override { d_kernel.reset(), d_tail = -1; }
    void resume() override { d_kernel.mark_break(); }

    void publish()
    {
        for (size_t j = 0; j < d_ports.size(); j++)
            for (const kernel::fields& window : d_kernel.take_windows(j))
                message_port_pub(d_ports[j], to_pmt(window));
        log(d_kernel.warnings);
    }

    // rx has ended. Up to MARGIN more tx samples still belong to its last ones.
    int
    finish(const kernel::input_ports& in, const std::vector<gr_complex*>& out, int space)
    {
        if (d_tail < 0) {
            d_tail = kernel::MARGIN;
            for (int a = 0; a < d_tx_channels; a++)
                d_tail = std::min<int64_t>(d_tail, in[a].count);
            d_kernel.finish(in, d_tail);
            publish();
        }
        if (d_tail == 0 || !d_passes)
            return WORK_DONE;
        const int count = std::min(d_tail, space);
        d_tail -= count;
        for (int a = 0; a < d_tx_channels; a++) {
            std::copy_n(in[a].samples, count, out[a]);
            consume(a, count);
            produce(a, count);
        }
        return WORK_CALLED_PRODUCE;
    }

    const bool d_passes; // the streams, and not only marks
    const int d_tx_channels;
    const kernel::window_ids d_ids;
    kernel::capture d_kernel;
    std::vector<pmt::pmt_t> d_ports;
    int d_tail = -1; // tx samples left to pass on after rx's end
};

calibration_capture::sptr calibration_capture::make_from(const settings& given)
{
    return gnuradio::make_block_sptr<calibration_capture_impl>(kernel::checked(given),
                                                               false);
}

calibration_capture::sptr
calibration_capture::make(const std::vector<interval>& intervals,
                          int64_t period,
                          int64_t length,
                          const std::string& tag,
                          bool warm_up,
                          int tx_channels,
                          int rx_channels,
                          int64_t automatic_length)
{
    settings s;
    s.intervals = intervals, s.period = period, s.length = length, s.tag = tag;
    s.warm_up = warm_up, s.automatic_length = automatic_length;
    s.tx_channels = tx_channels, s.rx_channels = rx_channels;
    return gnuradio::make_block_sptr<calibration_capture_impl>(kernel::checked(s), true);
}

} // namespace gr::fdsic
