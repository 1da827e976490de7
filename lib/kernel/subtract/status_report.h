// What the user is told about one receiver.
#pragma once

#include "kernel/estimator.h"
#include "kernel/message.h"

namespace gr::fdsic::kernel {

// What align has said of one tx.
struct tx_status {
    std::optional<int64_t> delay;
    bool searching = false, ambiguous = false;
    std::string search_reason;
    int64_t lost = 0; // rx samples, in all
};

// What all the receivers share.
struct stream_status {
    int64_t position = 0;
    std::vector<tx_status> tx;
    bool frozen = false, bypassed = false;
    std::string radio_reason;
    long tx_faults = 0;

    // Why each tx that has no delay has none; empty if all have one.
    std::string search_reason() const;
    bool searching() const
    {
        return std::any_of(tx.begin(), tx.end(), [](auto& t) { return t.searching; });
    }
};

class status_report
{
public:
    // tx counts as silent after `patience` samples without it.
    status_report(int receiver, int64_t patience, double rate_hz)
        : d_receiver(receiver), d_patience(patience), d_rate_hz(rate_hz)
    {
    }

    // True when the state has changed.
    bool
    add(const frame_report& frame, int count, const stream_status& stream, bool ready);
    int64_t samples() const { return d_samples; }
    // The levels cover the samples since the previous message.
    fields message(const stream_status& stream, kernel::estimator& estimator);

    // Of this receiver's filters.
    std::string filter_reason;
    bool model_failed = false; // for that reason, and with no filter since
    long late_filters = 0;
    std::optional<double> predicted_residual_db;

private:
    envelope_fit d_envelope;
    enum class state {
        searching,
        calibrating,
        cancelling,
        frozen,
        bypassed,
        passing,
        idle,
        mismatched
    };

    state judge(const stream_status& stream, bool ready) const;
    std::string reason(const stream_status& stream) const;
    std::string note(kernel::estimator& estimator) const;

    int d_receiver;
    int64_t d_patience;
    double d_rate_hz;
    state d_state = state::calibrating;

    double d_rx = 0, d_out = 0, d_predicted = 0;
    int64_t d_samples = 0, d_silent_samples = 0;
    double d_cancellation_db = 0, d_residual_db = -300;
    std::optional<double> d_leftover_db;
    // Over the last few thousand samples with tx in them.
    double d_passed_share = 0;
    double d_doubt = 0; // nats, that rx lacks the prediction
    bool d_passing = false, d_mismatched = false, d_has_transmitted = false;
};

} // namespace gr::fdsic::kernel
