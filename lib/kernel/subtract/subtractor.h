// Cuts the aligned streams into frames for the estimator, obeys their tags, hands filters
// over when they are due, and reports.
#pragma once

#include "kernel/basis/look_ahead.h"
#include "kernel/subtract/filter_inbox.h"
#include "kernel/subtract/status_report.h"
#include "kernel/subtract/tx_input.h"
#include "kernel/subtract/tx_tags.h"

namespace gr::fdsic::kernel {

class subtractor
{
public:
    explicit subtractor(const settings& given);

    // The streams begin again, and all that was learnt is forgotten.
    void reset();

    // Writes whole frames while `space` holds a FRAME, and returns how many samples. Each
    // tx has BEFORE samples ahead of its first.
    int run(const input_ports& in, sample* const* out, int space);
    // Throws std::invalid_argument for a message that is for no receiver.
    void receive_filter(fields message);
    void note_tx_fault(const std::string& fault);
    // Makes every receiver's status now, as at the end of the streams.
    void report_all();

    // Any thread may use these.
    fields status(int receiver) const;
    // The taps at the last sample that has been written.
    fields channel(int receiver) const;
    std::atomic<bool> frozen = false, bypassed = false, recalibrating = false;

    filter_inbox inbox;
    // Triggers name a sample this far ahead, which the capture cannot have reached.
    int64_t capture_lead = BUFFER_SAMPLES;
    // For the driver to take.
    std::vector<fields> statuses, triggers, channels;
    std::vector<std::string> warnings;

private:
    mode current_mode() const;
    void process(const channel_pointers& tx,
                 const input_ports& in,
                 sample* const* out,
                 int first,
                 int count);
    void apply(const tx_tag& t, bool after_loss);
    void request(int receiver, const char* what, fields details);
    bool is_optional(const tx_tag& due) const;
    void take_filter(int64_t id);
    void install(const fields& message, bool punctual);
    void install(int receiver, const fields& message, bool punctual);
    int checked_receiver(int64_t receiver) const;
    void report(int receiver);
    fields channel_message(int receiver, int64_t index) const;

    const settings d_settings;
    const window_ids d_ids;
    std::unique_ptr<estimator> d_estimator;
    mutable std::mutex d_estimator_mutex;
    std::unique_ptr<look_ahead>
        d_ahead; // several channels keep the cores busy without it

    bool d_stamped = false; // rx has had a time stamp
    std::vector<tx_input> d_tx;
    int64_t d_skipped = 0, d_taught = 0; // samples
    int64_t d_channels_sent = 0;

    stream_status d_stream;
    std::vector<status_report> d_reports;
    mutable std::mutex d_status_mutex;
    std::array<fields, MAX_CHANNELS> d_status;
};

} // namespace gr::fdsic::kernel
