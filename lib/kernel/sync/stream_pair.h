// One tx and the receivers as far as they have arrived, and what their tags say about
// bursts and losses.
#pragma once

#include "kernel/sync/device_clock.h"
#include "kernel/sync/match.h"
#include "kernel/sync/rx_streams.h"
#include "kernel/sync/tx_timeline.h"
#include <map>

namespace gr::fdsic::kernel {

constexpr int64_t ENDLESS = tx_timeline::ENDLESS;

// How long alignment may wait for its inputs. These values suit files, and make the
// output repeatable. A live radio or a closed loop lowers them.
struct patience {
    static constexpr int LEAST_AHEAD = 512;

    bool recorded = false;    // nobody minds how far the output trails rx
    bool live = false;        // a wide search does not wait for tx
    bool waits_for_tx = true; // for tx beyond the output, which only a search needs
    int rx_ahead = 1 << 20;   // the most rx that may be waited for beyond the output
    // rx before these indices does not wait for tx between bursts, and within one.
    int64_t idle_before = 0, stalled_before = 0;
};

// A place in tx at which the transmitter may have paused.
struct burst_start {
    std::optional<time_stamp> stamp;
    int64_t stamp_age = 0;    // the samples since the one that was stamped
    bool after_pause = false; // rx went on without tx here
};

struct rx_stamp {
    int64_t index;
    time_stamp stamp;
    std::optional<double> rate;
};

class stream_pair
{
public:
    static constexpr int64_t MAX_HELD = 1 << 23; // samples of each stream
    // A resampled burst begins this long before its time, allowing for an error in that.
    static constexpr int PRECURSOR = RESAMPLER_REACH + 16;

    // What the last call that returned false is waiting for.
    enum class need { rx, rx_ahead, tx, space, nothing };

    stream_pair(rx_streams& receivers, int listener, double rate)
        : rx(receivers), receiver(listener), clock(rate)
    {
    }

    input_view tx_view;
    const sample* tx_head = nullptr; // the sample at tx_view.first
    double tx_turn = 0; // radians a sample, by which tx is moved to rx's tuning
    patience limits;
    need waiting_for = need::rx;
    bool awaits_heard_tx = false;

    tx_timeline tx;
    rx_streams& rx;       // shared with the other transmitters
    int receiver;         // the one in which this tx is looked for
    int64_t position = 0; // the next rx sample to be output
    int64_t lost = 0;     // rx samples that never arrived

    std::map<int64_t, burst_start> bursts; // by index
    int64_t burst_end = 0;       // the index that the latest tags say a burst ends at
    std::deque<rx_stamp> stamps; // from the position on
    // By index. A tx with a receiver's stamps was recorded, as through a coupler.
    std::map<int64_t, time_stamp> tx_stamps;
    bool tx_is_recorded = false;
    device_clock clock;
    // How far rx's stamps may be off before they mean a loss.
    double stamp_tolerance = 0.75;
    // How much later than their stamps bursts are heard. Nothing, once the stamps have
    // proved useless.
    std::optional<double> stamp_error = 0.0;
    // While a burst is being sought, none is placed by its tags.
    bool seeking = false;

    // The time of tx that the rx sample at `index` holds.
    int64_t tx_time(int64_t index, int64_t delay) const { return index + lost - delay; }
    std::optional<sample_time> stamped_time(const burst_start& burst) const;
    bool between_bursts() const;
    // The index at which the burst that holds this sample begins.
    int64_t burst_holding(int64_t index) const;

    // Take all there is, so that whatever else reads the same buffer is not held up.
    void absorb_tx() { take_tx(tx.samples.begin() + MAX_HELD); }
    void absorb_rx() { rx.take(rx.begin() + MAX_HELD); }

    // Takes and places tx up to `time`. Returns the time up to which it is known.
    int64_t reach_tx(int64_t time);
    // For the output. Past its patience, it takes the transmitter to have paused.
    int64_t reach_tx_or_pause(int64_t time, int64_t now);
    // For a look. False if it must wait; it goes on with less once patience is spent.
    bool await_tx(int64_t time);
    bool await_tx_index(int64_t end);
    // For the tx that a look's own rx holds. Without it, a search would find only echoes.
    bool await_heard_tx(int64_t time);
    // Places what follows `index` by its tags again.
    void replan_after(int64_t index) { d_planned = index + 1; }
    // rx's sample grid has moved by `fraction`, just after the tx of `time`.
    void move_grid(int64_t time, double fraction);
    void plan_through(int64_t index) { plan(ENDLESS, index + 1); }

    // Up to `count` rx samples without their mean; fewer before a loss or the end.
    // Nothing if they have yet to come.
    std::optional<signal> await_rx(int64_t first, int64_t count);
    // The same of any receiver, once they have been awaited.
    signal read_rx(int channel, int64_t first, int64_t count) const;
    // The first rx sample that may not follow on from the one before, or else `before`.
    int64_t next_gap(int64_t before) const;

    // The timeline, with unusable samples as zeros.
    signal read_tx(int64_t time, int64_t count) const;
    void drop_tx_before(int64_t index);

private:
    void take_tx(int64_t end);
    void plan(int64_t before_time, int64_t before_index);
    bool gives_up_on_tx() const;

    int64_t d_planned = 0;      // bursts before this index are placed
    int64_t d_paused_until = 0; // the time up to which missing tx was taken for silence
};

} // namespace gr::fdsic::kernel
