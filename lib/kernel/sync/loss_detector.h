// Decides whether a jump in rx's time stamps is a loss. A clock may also round, be set,
// or count at another rate, so the signal has the last word.
#pragma once

#include "kernel/sync/stream_pair.h"

namespace gr::fdsic::kernel {

struct rx_loss {
    int64_t samples = 0;
    int64_t already_found = 0; // by a search, which took them up as a change of delay
    double fraction = 0;       // by which rx's sample grid has moved
    int64_t shared = 0;        // lost from tx too, which leaves the two in step
};

class loss_detector
{
public:
    // In a recording, a loss may be of any length.
    explicit loss_detector(bool recorded) : d_recorded(recorded) {}

    // Takes the stamp at the position, and sets the clock by it. Nothing while that needs
    // more input. `delay` is that of a path that has been heard, or was given.
    std::optional<rx_loss>
    take_stamp(stream_pair& s, std::optional<int64_t> delay, const usual_match& usual);

    // A search has found these samples missing. The next stamp will count them again.
    void note_untagged(int64_t samples) { d_untagged += samples; }

private:
    enum class evidence { none, loss, no_loss };

    static std::optional<evidence>
    listen(stream_pair& s, int64_t delay, int64_t jump, const usual_match& usual);
    static std::optional<bool> is_shared(stream_pair& s, std::optional<int64_t> delay);
    bool adopt_rate(stream_pair& s, const rx_stamp& stamp);

    bool d_recorded;
    int64_t d_untagged = 0;
    bool d_rounds = false;
    bool d_refuted = false; // the last jump that the signal could judge was no loss
    std::optional<rx_stamp> d_previous;
    double d_previous_ratio = 0;
};

} // namespace gr::fdsic::kernel
