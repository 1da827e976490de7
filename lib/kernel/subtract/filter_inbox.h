// Holds each filter until the stream reaches the sample that it is due at, and says when
// the stream must wait for one.
#pragma once

#include "kernel/message.h"

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace gr::fdsic::kernel {

class filter_inbox
{
public:
    void receive(long id, int64_t due, fields message)
    {
        d_abandoned = false;
        d_arrived[id] = { due,
                          d_overdue.erase(id) + d_forgone.erase(id) > 0,
                          std::move(message) };
    }

    // The stream goes on without this one, which counts as late whenever it comes.
    void forgo(long id)
    {
        if (const auto arrived = d_arrived.find(id); arrived != d_arrived.end())
            arrived->second.late = true;
        else
            d_forgone.insert(id);
    }

    // The wait must end, since a radio cannot be kept waiting.
    void hurry() { d_hurry = true; }

    // False while the stream must wait for this filter.
    bool may_pass(long id)
    {
        if (d_arrived.count(id) || d_overdue.count(id) || d_abandoned)
            return true;
        if (!d_waiting_since)
            d_waiting_since = clock::now();
        d_abandoned = clock::now() - *d_waiting_since > LONGEST_WAIT;
        // Filters come in order, so while one is overdue the next cannot be on time.
        if (!d_abandoned && !std::exchange(d_hurry, false) && d_overdue.empty())
            return false;
        if (!d_abandoned)
            d_overdue.insert(id);
        return true;
    }

    // Nothing if it has not come.
    std::optional<fields> take(long id)
    {
        d_waiting_since.reset();
        d_hurry = false;
        auto node = d_arrived.extract(id);
        return node ? std::optional(std::move(node.mapped().message)) : std::nullopt;
    }

    // One that came late, or whose tag unlock() has cleared; or else nothing. Any other
    // that no tag claims is left over from before a restart.
    std::optional<fields> take_missed(int64_t position)
    {
        for (auto it = d_arrived.begin(); it != d_arrived.end(); ++it)
            if (it->second.late || (d_resumed && it->second.due < position))
                return std::move(d_arrived.extract(it).mapped().message);
        return {};
    }

    void resume() { d_resumed = true, d_waiting_since.reset(); }
    bool is_waiting() const { return d_waiting_since.has_value(); }
    bool is_abandoned() const { return d_abandoned; }

private:
    using clock = std::chrono::steady_clock;
    // No model takes this long; the predictor must be missing from the flowgraph.
    static constexpr std::chrono::seconds LONGEST_WAIT{ 120 };

    struct pending_filter {
        int64_t due;
        bool late;
        fields message;
    };

    std::map<long, pending_filter> d_arrived; // by window id
    std::set<long> d_overdue, d_forgone;
    std::optional<clock::time_point> d_waiting_since;
    bool d_resumed = false, d_hurry = false, d_abandoned = false;
};

} // namespace gr::fdsic::kernel
