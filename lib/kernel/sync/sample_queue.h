// A stretch of a stream, addressed by sample index, in memory that follows its length.
#pragma once

#include "kernel/simd.h"
#include <algorithm>
#include <cstdint>
#include <deque>

namespace gr::fdsic::kernel {

class sample_queue
{
public:
    int64_t begin() const { return d_begin; }
    int64_t end() const { return d_end; }
    int64_t size() const { return d_end - d_begin; }

    void push(const sample* in, int64_t count)
    {
        while (count > 0) {
            const int64_t used = (d_end - d_origin) % PAGE;
            if (used == 0)
                d_pages.push_back(spare_page());
            const int64_t n = std::min(count, PAGE - used);
            std::copy_n(in, n, d_pages.back().data() + used);
            in += n, count -= n, d_end += n;
        }
    }

    // [first, first + count) must be held.
    void read(int64_t first, int64_t count, sample* out) const
    {
        while (count > 0) {
            const int64_t index = first - d_origin;
            const int64_t n = std::min(count, PAGE - index % PAGE);
            out = std::copy_n(d_pages[index / PAGE].data() + index % PAGE, n, out);
            first += n, count -= n;
        }
    }

    // Forgets what precedes `index`. Past the end, the queue resumes at `index`.
    void drop_before(int64_t index)
    {
        const bool all = index >= d_end;
        d_begin = std::max(d_begin, index);
        for (; !d_pages.empty() && (all || d_origin + PAGE <= d_begin);
             d_origin += PAGE) {
            d_spare.push_back(std::move(d_pages.front()));
            d_pages.pop_front();
        }
        if (all)
            d_origin = d_end = d_begin;
    }

private:
    static constexpr int64_t PAGE = 1 << 13;
    using page = std::vector<sample>;

    // The page dropped last is reused first, while it is still in the cache.
    page spare_page()
    {
        if (d_spare.empty())
            return page(PAGE);
        page reused = std::move(d_spare.back());
        d_spare.pop_back();
        return reused;
    }

    std::deque<page> d_pages;
    std::vector<page> d_spare;
    int64_t d_origin = 0, d_begin = 0, d_end = 0;
};

} // namespace gr::fdsic::kernel
