#include "commands.h"
#include "kernel/subtract/subtractor.h"
#include "stream_block.h"
#include <gnuradio/fdsic/subtract.h>

namespace gr::fdsic {

namespace {
const pmt::pmt_t STATUS = pmt::mp("status"), TRIGGER = pmt::mp("trigger"),
                 CHANNEL = pmt::mp("channel");
} // namespace

class subtract_impl : public subtract, public stream_block
{
public:
    subtract_impl(const settings& given, bool has_marks)
        : gr::block("subtract",
                    sample_ports(given.tx_channels + given.rx_channels, has_marks),
                    sample_ports(given.rx_channels)),
          d_tx_channels(given.tx_channels),
          d_kernel(given)
    {
        set_history(kernel::BEFORE + 1);
        set_output_multiple(kernel::FRAME);
        message_port_register_out(STATUS);
        message_port_register_out(TRIGGER);
        message_port_register_out(CHANNEL);
        handle("filter", [this](const pmt::pmt_t& message) {
            d_kernel.receive_filter(to_fields(message));
            log(d_kernel.warnings);
        });
        handle("control", [this](const pmt::pmt_t& message) {
            for (const auto& [name, on] : parse_commands(message))
                obey(name, on);
        });
        // These trail the damaged samples by up to 100 ms, by when the residual has long
        // shown the fault. So they only explain it.
        handle("async_msgs", [this](const pmt::pmt_t& message) {
            for (const std::string& fault : parse_tx_faults(message))
                d_kernel.note_tx_fault(fault);
        });
    }

    void set_freeze(bool freeze) override { d_kernel.frozen = freeze; }
    bool freeze() const override { return d_kernel.frozen; }
    void set_bypass(bool bypass) override { d_kernel.bypassed = bypass; }
    bool bypass() const override { return d_kernel.bypassed; }
    void recalibrate() override { d_kernel.recalibrating = true; }
    pmt::pmt_t status(int receiver) const override
    {
        return to_pmt(d_kernel.status(receiver));
    }

    pmt::pmt_t channel(int receiver) const override
    {
        return to_pmt(d_kernel.channel(receiver));
    }

    int general_work(int space,
                     gr_vector_int& available,
                     gr_vector_const_void_star& inputs,
                     gr_vector_void_star& outputs) override
    {
        kernel::input_ports in = open_ports(inputs, available);
        // The marks go in step with rx, and their tags are taken for tx's.
        if (const auto& marks = in.back().tags;
            in.size() > d_tx_channels + outputs.size())
            in[0].tags.insert(in[0].tags.end(), marks.begin(), marks.end());
        const auto [rx_count, rx_ended] = kernel::in_step(in, d_tx_channels);
        if (rx_count <= 0 && rx_ended) {
            d_kernel.report_all();
            publish();
            return WORK_DONE;
        }
        // calibration_capture cannot be more than a buffer ahead.
        d_kernel.capture_lead =
            detail()->input(d_tx_channels)->max_possible_items_available() + 1;
        const int done = d_kernel.run(in, samples_in(outputs).data(), space);
        publish();
        if (done == 0)
            wait_for_input(100'000);
        for (size_t j = 0; j < outputs.size(); j++)
            forward(in[d_tx_channels + j].tags, j, done);
        for (size_t port = 0; port < in.size(); port++)
            consume(port, std::clamp<int64_t>(in[port].count, 0, done));
        return done;
    }

private:
    void reset() override { d_kernel.reset(); }
    void resume() override { d_kernel.inbox.resume(); }

    void publish()
    {
        for (const auto& trigger : std::exchange(d_kernel.triggers, {}))
            message_port_pub(TRIGGER, to_pmt(trigger));
        for (const auto& status : std::exchange(d_kernel.statuses, {}))
            message_port_pub(STATUS, to_pmt(status));
        for (const auto& channel : std::exchange(d_kernel.channels, {}))
            message_port_pub(CHANNEL, to_pmt(channel));
        log(d_kernel.warnings);
    }

    void obey(const std::string& name, bool on)
    {
        if (name == "recalibrate")
            d_kernel.recalibrating = d_kernel.recalibrating || on;
        else if (name == "freeze" || name == "unfreeze")
            set_freeze(on == (name == "freeze"));
        else if (name == "bypass" || name == "resume")
            set_bypass(on == (name == "bypass"));
        else if (name == "hurry")
            d_kernel.inbox.hurry();
        else
            throw std::invalid_argument("the commands are recalibrate, freeze, unfreeze, "
                                        "bypass and resume, not " +
                                        name);
    }

    const int d_tx_channels;
    kernel::subtractor d_kernel;
};

subtract::sptr subtract::make_from(const settings& given)
{
    return gnuradio::make_block_sptr<subtract_impl>(kernel::checked(given), true);
}

subtract::sptr subtract::make(bool track,
                              int64_t status_interval,
                              double samp_rate,
                              int tx_channels,
                              int rx_channels,
                              std::optional<bool> live)
{
    settings s;
    s.track = track, s.status_interval = status_interval, s.samp_rate = samp_rate;
    s.tx_channels = tx_channels, s.rx_channels = rx_channels, s.live = live;
    return gnuradio::make_block_sptr<subtract_impl>(kernel::checked(s), false);
}

} // namespace gr::fdsic
