// Where, and how well, each receiver hears one transmitter.
#pragma once

#include "kernel/sync/delay_search.h"
#include "kernel/sync/stream_pair.h"

namespace gr::fdsic::kernel {

class receiver_paths
{
public:
    // One path may lie this far from another, and still leave room for its near echoes.
    static constexpr int REACH = ECHO_TAIL - ECHO_LEAD;

    struct path {
        int receiver;
        int lag; // behind the delay that is held
        usual_match usual;
    };

    // Looks in every receiver, from rx sample `first` on, around a path at `lag`. `tx` is
    // what that path carries there, with REACH more samples on each side.
    void survey(stream_pair& s, const signal& tx, int64_t first, int lag);
    const path* clearest() const { return d_paths.empty() ? nullptr : &d_paths[0]; }
    // Makes no lag negative, and returns by how much that changes the delay.
    int count_from_earliest();

    // Another receiver's path that is still in its place, in these samples of rx.
    std::optional<path>
    still_heard(stream_pair& s, int64_t delay, int64_t first, int count) const;

private:
    std::vector<path> d_paths; // the clearest first
};

} // namespace gr::fdsic::kernel
