// The whole sample path, one frame at a time and with no scheduler in it.
#pragma once

#include "kernel/guard/supervisor.h"
#include "kernel/track/amplifier_tracker.h"
#include "kernel/worker_pool.h"

namespace gr::fdsic::kernel {

class estimator
{
public:
    estimator(int tx_channels, int rx_channels, double rate_hz);

    // The samples in a whole frame.
    int frame() const { return d_frame; }

    // Each tx begins BEFORE samples ahead of the frame and ends AFTER samples past it.
    // Each out has room for FRAME samples. Returns a report for each receiver.
    const std::vector<frame_report>& process(const sample* const* tx,
                                             const sample* const* rx,
                                             sample* const* out,
                                             int count,
                                             mode m);
    // Time passed with no samples.
    void skip(double samples);
    // One tx comes `by` samples later from now on, to follow a delay that slides.
    void shift(int input, int by);
    // Forgets the channels, but not the amplifiers.
    void restart();

    // A user who chooses a linear model gets a linear tracker too.
    void set_linear(bool linear);

    supervisor& receiver(int index) { return *d_receivers[index]; }
    const transmitters& tx() const { return d_tx; }
    const tx_spectrum& bands() const { return d_bands; }

private:
    void watch(int receiver, int count);
    void measure_bands();
    void learn_amplifiers();
    void process_receivers(const frame_context& c,
                           const sample* const* rx,
                           sample* const* out);
    void advance(double samples, bool lost, bool learnt);

    int d_frame;
    transmitters d_tx;
    tx_spectrum d_bands;
    std::vector<amplifier_tracker> d_amplifiers;
    std::vector<std::unique_ptr<supervisor>> d_receivers;
    std::vector<frame_report> d_reports;
    std::vector<int> d_harmful_frames; // in a row, for each receiver
    size_t d_next_amplifier = 0;
    bool d_was_held = false, d_linear = false;
    worker_pool d_workers;
};

} // namespace gr::fdsic::kernel
