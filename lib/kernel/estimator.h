// One frame of the aligned streams, through every transmitter and receiver.
#pragma once

#include "kernel/receiver.h"
#include "kernel/settings.h"
#include "kernel/track/amplifier_belief.h"
#include "kernel/worker_pool.h"

namespace gr::fdsic::kernel {

class estimator
{
public:
    explicit estimator(const settings& given);

    // The samples in a whole frame.
    int frame() const { return d_frame; }

    // Each tx begins BEFORE samples ahead of the frame and ends AFTER samples past it.
    // Each out has room for FRAME samples. Only one tx can be formed `ahead`. Returns a
    // report for each receiver.
    const std::vector<frame_report>& process(const sample* const* tx,
                                             const sample* const* rx,
                                             sample* const* out,
                                             int count,
                                             mode m,
                                             look_ahead* ahead = nullptr);
    // Time passed with no samples.
    void skip(double samples);
    // One tx comes `by` samples later from now on, to follow a delay that slides.
    void shift(int input, int by);
    // One tx has jumped. These samples begin `past` before the next frame.
    void rewrite(int input, const sample* tx, int past, int count)
    {
        d_tx[input].rewrite(tx, END - past, count);
    }
    // A user who chooses a linear model gets a linear tracker too.
    void set_linear(bool linear);

    kernel::receiver& receiver(int index) { return *d_receivers[index]; }
    const transmitters& tx() const { return d_tx; }
    // The error that one receiver's prediction is known or expected to have, as a share.
    double error(int receiver) const;

private:
    void advance(double samples, bool lost);
    void restart(int input);
    void retune(int input, const sample* out, int count);
    void teach(int receiver, const sample* rx, int count);

    void learn_amplifiers(const transmitters& tx, bool all);
    void share_images();
    double bandwidth() const;

    const double d_rate_hz;
    const int d_frame;
    const std::vector<int> d_kept_tx;

    transmitters d_tx;
    std::vector<amplifier_belief> d_amplifiers;
    std::vector<std::unique_ptr<kernel::receiver>> d_receivers;
    std::vector<frame_report> d_reports;
    std::vector<bool> d_due; // each amplifier wants this frame's epoch
    bool d_linear = false;
    worker_pool d_workers;
};

} // namespace gr::fdsic::kernel
