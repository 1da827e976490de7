// A radio is not kept waiting for an automatic filter, since the tracker can do without
// it. Such a filter takes effect later, at a sample that the stream fixes, so that the
// output still does not depend on the model's speed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>

namespace gr::fdsic {

class postponed_filters
{
public:
    explicit postponed_filters(double rate_hz = 0) : d_allowed(SECONDS * rate_hz) {}

    void add(long id, int64_t position)
    {
        const int64_t begun = d_waiting.empty() ? position : d_waiting.back().due;
        d_waiting.push_back({ id, std::min(begun + d_allowed, position + LONGEST) });
    }

    // The id of the first, if its time has come.
    std::optional<long> due(int64_t position) const
    {
        if (d_waiting.empty() || d_waiting.front().due > position)
            return {};
        return d_waiting.front().id;
    }
    void remove(long id) { d_waiting.erase(find(id)); }
    bool holds(long id) const { return find(id) != d_waiting.end(); }

private:
    static constexpr double SECONDS = 0.08; // for each: the model takes them in turn
    // Less than the samples after which icl_predictor takes a window for stale.
    static constexpr int64_t LONGEST = 15 << 20;

    struct entry {
        long id;
        int64_t due;
    };

    std::deque<entry>::const_iterator find(long id) const
    {
        return std::find_if(
            d_waiting.begin(), d_waiting.end(), [=](auto& w) { return w.id == id; });
    }

    int64_t d_allowed;
    std::deque<entry> d_waiting;
};

} // namespace gr::fdsic
