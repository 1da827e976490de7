// The stages, one after another on the caller's thread, as fdsic_core.Canceller runs
// them. The blocks run the same stages under the scheduler.
#pragma once

#include "kernel/align/aligner.h"
#include "kernel/subtract/subtractor.h"
#include "kernel/window/capture.h"

namespace gr::fdsic::kernel {

class canceller
{
public:
    explicit canceller(const settings& given);

    // Goes on until it has a window or needs input, space or a filter, and returns how
    // many samples it wrote. `in` begins at what has been taken. A live stream has no
    // more tx than this for its rx up to `rx_end`.
    int run(input_ports in, int64_t rx_end, sample* const* out, int space);
    int64_t taken(int port) const { return d_aligner.taken(port); }
    // Each must be answered through subtracting.receive_filter().
    std::vector<fields> take_windows(int receiver);
    bool is_finished() const { return d_finished; }

    subtractor subtracting;

private:
    int align();
    int subtract(sample* const* out, int done, int space);
    void keep_rx_flowing(int64_t rx_end);

    const settings d_settings;
    aligner d_aligner;
    capture d_capture;
    // The aligned streams that have yet to be subtracted. Each buffer begins BEFORE
    // samples ahead of its port.
    std::vector<spectrum> d_buffers;
    input_ports d_aligned;
    bool d_finished = false;
};

} // namespace gr::fdsic::kernel
