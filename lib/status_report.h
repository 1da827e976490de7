// What the subtract block tells the user.
#pragma once

#include "kernel/two_path.h"
#include "messages.h"
#include <cmath>

namespace gr::fdsic {

struct status_report {
    pmt::pmt_t delay = pmt::PMT_NIL;
    bool searching = false;
    std::string search_reason, filter_reason, radio_reason;
    long tx_faults = 0, late_filters = 0;
    pmt::pmt_t predicted_residual_db = pmt::PMT_NIL;

    void add(const kernel::tile_report& tile, int count, bool bypassed)
    {
        d_rx += tile.rx;
        d_out += bypassed ? tile.rx : tile.out;
        d_samples += count;
        // Sixteen tiles of memory, so that the state does not flicker.
        if (tile.transmitting || tile.passed)
            d_passed_share += (tile.passed - d_passed_share) / 16;
        d_passing = d_passed_share > (d_passing ? 0.25 : 0.5);
    }

    void filter_installed() { d_passed_share = 0, d_passing = false; }

    const char* state(bool has_filter, bool frozen, bool bypassed) const
    {
        if (bypassed)
            return "bypassed";
        if (!has_filter)
            return searching ? "searching" : "calibrating";
        return d_passing ? "passing" : frozen ? "frozen" : "cancelling";
    }

    int64_t samples() const { return d_samples; }

    // The levels cover the samples since the previous message.
    pmt::pmt_t message(const char* state, const kernel::two_path& path, int64_t position)
    {
        if (d_samples > 0) {
            d_cancellation_db = d_rx > 0 && d_out > 0 ? 10 * std::log10(d_rx / d_out) : 0;
            d_residual_db = 10 * std::log10(std::max(d_out / d_samples, 1e-30));
        }
        d_rx = d_out = d_samples = 0;
        return with_fields(
            pmt::make_dict(),
            { { "state", pmt::mp(state) },
              { "reason", pmt::mp(reason(path.current(), position)) },
              { "sample", pmt::from_long(position) },
              { "delay", delay },
              { "cancellation_db", pmt::from_double(d_cancellation_db) },
              { "residual_db", pmt::from_double(d_residual_db) },
              { "predicted_residual_db", predicted_residual_db },
              { "filters", pmt::from_long(path.installed()) },
              { "late_filters", pmt::from_long(late_filters) },
              { "tx_faults", pmt::from_long(tx_faults) },
              { "taps", pmt::from_long(path.current() ? path.current()->taps() : 0) } });
    }

private:
    std::string reason(bool has_filter, int64_t position) const
    {
        if (has_filter)
            return !d_passing ? ""
                   : radio_reason.empty()
                       ? "subtraction would make the signal louder"
                       : "subtraction would make the signal louder; " + radio_reason;
        if (position == 0)
            return "no rx samples have arrived";
        if (searching)
            return search_reason;
        if (filter_reason.empty() && late_filters > 0)
            return "the model has not answered yet; the machine may be too busy";
        return filter_reason.empty() ? "no calibration window with tx in it is complete: "
                                       "the input is too short, or tx is silent"
                                     : filter_reason;
    }

    double d_rx = 0, d_out = 0;
    int64_t d_samples = 0;
    double d_cancellation_db = 0, d_residual_db = -300;
    double d_passed_share = 0;
    bool d_passing = false;
};

} // namespace gr::fdsic
