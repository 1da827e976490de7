// Forms what is sent in the coming frames on a spare core, where the input holds many
// of them already, as a flowgraph's buffer does when it reads a recording.
//
// It guesses that the amplifier will stay as it is. A frame is used only if it was formed
// from the same samples and setting, and is never waited for. So it changes no result.
#pragma once

#include "kernel/basis/sent_signal.h"
#include "kernel/ports.h"
#include <condition_variable>
#include <list>
#include <optional>
#include <thread>

namespace gr::fdsic::kernel {

class look_ahead
{
public:
    ~look_ahead();

    // tx, which begins at the stream's `position`, may be read while the result lives.
    [[nodiscard]] std::shared_ptr<void> open(const input_port& tx, int64_t position);
    void begin_frame(int64_t position) { d_begun = position; }
    // Replaces `signal`, which has only its tx, if that frame is ready.
    bool complete(sent_signal& signal, const amplifier_setting& setting);

private:
    struct frame {
        int64_t position;
        int guess;
        sent_signal signal;
    };

    int wanted() const;
    void serve();

    int64_t d_begun = 0;
    std::mutex d_mutex; // for all that follows
    std::condition_variable d_needed;
    const sample* d_tx = nullptr;
    int64_t d_first = 0, d_end = 0; // of what may be read there
    int64_t d_next = 0;             // the frame to be formed next
    std::optional<amplifier_setting> d_setting;
    int d_guess = 0;  // counts the changes of that setting, and of the frames' grid
    int d_steady = 0; // frames since the last
    std::list<frame> d_ready, d_spare;
    bool d_closing = false;
    std::thread d_thread;
};

} // namespace gr::fdsic::kernel
