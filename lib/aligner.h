// The work of the align block, without the scheduler: two tagged streams in, two out.
#pragma once

#include "device_clock.h"
#include "kernel/sync/delay_tracker.h"
#include "kernel/sync/tx_timeline.h"
#include <gnuradio/tags.h>

namespace gr::fdsic {

// The part of an input stream that one call of work() can see.
struct input_view {
    const gr_complex* samples;
    int64_t first, end; // indices in the stream
    bool is_last;
};

class aligner
{
public:
    // What stopped the last run().
    enum class need { space, rx, tx, nothing };

    aligner(std::optional<int64_t> delay, int max_delay, double samp_rate, bool watch);

    // Offsets are indices in the stream. All tags of a view come before the view is run.
    void add_tx_tag(const tag_t& t);
    void add_rx_tag(const tag_t& t) { d_rx_tags.push_back(t); }

    // Writes up to `space` samples to each output, and returns how many.
    int run(const input_view& tx,
            const input_view& rx,
            gr_complex* tx_out,
            gr_complex* rx_out,
            int space);
    // After need::nothing: the MARGIN aligned tx samples that follow rx's last one.
    void read_tail(gr_complex* out) const;

    // About this many samples of each stream were dropped, after the last ones taken.
    void resume(int64_t tx_lost, int64_t rx_lost);

    // Take all there is, so that whatever else reads the same buffer is not held up.
    void absorb_tx(const input_view& tx);
    void absorb_rx(const input_view& rx);

    // A radio sets the pace. With `idle_is_silent`, tx that has not arrived is taken for
    // silence while between_bursts().
    void set_live(bool idle_is_silent)
    {
        d_live = true;
        d_idle_is_silent |= idle_is_silent;
    }
    bool between_bursts() const;

    need needs() const { return d_need; }
    bool has_time_stamps() const { return d_clock.started(); }
    double rate() const { return d_clock.rate(); }
    int64_t position() const { return d_position; }
    int64_t tx_taken() const { return d_tx.pushed(); }
    int64_t rx_taken() const { return d_rx.end(); }
    int64_t rx_held() const { return d_rx.size(); }

    static constexpr int64_t MAX_HELD = 1 << 23; // samples of each stream

    // For the caller to take. Offsets are output indices.
    std::vector<tag_t> tx_out_tags, rx_out_tags;

private:
    void pass_rx_tags();
    void pass_tx_tags(int64_t count);
    void place_bursts();
    bool look(const input_view& tx, const input_view& rx);
    void search_newest(const input_view& tx, const input_view& rx);
    int64_t reach_tx(const input_view& tx, int64_t time);
    void take_tx(const input_view& tx, int64_t count);
    int64_t next_gap(int64_t before) const;
    int64_t tx_time() const { return d_position + d_lost - d_delay.delay().value_or(0); }
    void announce(const pmt::pmt_t& key, const pmt::pmt_t& value);

    kernel::delay_tracker d_delay;
    device_clock d_clock;
    kernel::tx_timeline d_tx;
    kernel::sample_queue d_rx; // only while looking ahead, or held up
    std::deque<tag_t> d_tx_tags, d_rx_tags;
    std::deque<tag_t> d_unplaced; // tx_time tags

    int64_t d_position = 0; // the next output index
    int64_t d_lost = 0;     // rx samples that never arrived
    int64_t d_untagged = 0; // of those, the ones that only a search has found so far
    bool d_rx_started = false;
    bool d_live = false, d_timed_bursts = false, d_idle_is_silent = false;
    int64_t d_burst_end = 0;    // the index after the latest tx_eob
    int64_t d_silent_until = 0; // the time up to which missing tx was taken for silence
    pmt::pmt_t d_announced = pmt::PMT_NIL;
    need d_need = need::rx;
};

} // namespace gr::fdsic
