#include "kernel/sync/tx_timeline.h"

#include "kernel/sync/vector_loops.h"

namespace gr::fdsic::kernel {

void tx_timeline::place(int64_t index,
                        sample_time time,
                        rotation turn,
                        std::shared_ptr<const complex_taps> resampler)
{
    withhold(index);
    while (!d_runs.empty() && d_runs.back().time.whole >= time.whole)
        d_runs.pop_back();
    d_turn = turn;
    if (!d_runs.empty()) {
        run& last = d_runs.back();
        if (last.end == index && last.shift() == time.whole - index &&
            last.time.fraction == time.fraction && last.turn == turn) {
            last.end = ENDLESS;
            return;
        }
        // Rounding can make two runs that follow on share a sample period.
        last.end = std::min(last.end, time.whole + 1 - last.shift());
    }
    d_runs.push_back({ index, ENDLESS, time, turn, std::move(resampler) });
}

void tx_timeline::withhold(int64_t index)
{
    while (!d_runs.empty() && d_runs.back().first >= index)
        d_runs.pop_back();
    if (!d_runs.empty())
        d_runs.back().end = std::min(d_runs.back().end, index);
}

int64_t tx_timeline::reopen(int64_t time, double delay)
{
    int64_t first = index_at(time) + 1;
    for (; d_runs.size() > 1 && d_runs.back().time.whole > time; d_runs.pop_back())
        first = std::min(first, d_runs.back().first);
    d_runs.back().end = ENDLESS;
    d_runs.back().time = d_runs.back().time + delay;
    if (delay != 0)
        d_runs.back().resampler.reset();
    return first;
}

const tx_timeline::run* tx_timeline::run_of(int64_t index) const
{
    const auto after = std::partition_point(
        d_runs.begin(), d_runs.end(), [&](const run& r) { return r.first <= index; });
    return d_runs.empty() ? nullptr : after == d_runs.begin() ? &*after : &after[-1];
}

sample_time tx_timeline::time_of(int64_t index) const
{
    const run* r = run_of(index);
    return r ? sample_time{ index + r->shift(), r->time.fraction } : sample_time{ index };
}

bool tx_timeline::is_placed(int64_t index) const
{
    const run* r = run_of(index);
    return r && r->first <= index && index < r->end;
}

int64_t tx_timeline::run_start(int64_t index) const
{
    return is_placed(index) ? run_of(index)->first : index;
}

int64_t tx_timeline::index_at(int64_t time) const
{
    const auto r = std::partition_point(d_runs.begin(), d_runs.end(), [&](const run& r) {
        return r.end + r.shift() <= time;
    });
    if (r != d_runs.end())
        return std::max(time - r->shift(), r->first);
    return d_runs.empty() ? samples.begin() : d_runs.back().end;
}

void tx_timeline::read(int64_t time, int64_t count, sample* out) const
{
    auto r = std::partition_point(d_runs.begin(), d_runs.end(), [&](const run& r) {
        return r.end + r.shift() + RESAMPLER_REACH <= time;
    });
    // A continuous stream is only copied.
    if (r + (r != d_runs.end()) == d_runs.end() && r != d_runs.end() &&
        r->time.fraction == 0 && r->turn.is_none()) {
        const int64_t first = time - r->shift();
        if (first >= std::max(r->first, samples.begin()) &&
            first + count <= std::min(r->end, samples.end()))
            return samples.read(first, count, out);
    }
    std::fill_n(out, count, sample{});
    for (; r != d_runs.end() && r->time.whole - RESAMPLER_REACH < time + count; ++r)
        add_run(*r, time, count, out);
}

void tx_timeline::add_run(const run& r, int64_t time, int64_t count, sample* out) const
{
    constexpr int64_t PIECE = 2048; // stays in the cache
    const int reach = r.time.fraction == 0 ? 0 : RESAMPLER_REACH;
    const int64_t origin = time - r.shift();
    const int64_t end = std::min(origin + count, std::min(r.end, samples.end()) + reach);
    std::vector<sample> shifted;
    for (int64_t first = std::max(origin, std::max(r.first, samples.begin()) - reach);
         first < end;
         first += PIECE) {
        const int n = std::min(PIECE, end - first);
        const auto piece = excerpt(first - reach, n + 2 * reach, r.first, r.end);
        shifted.resize(n);
        if (r.resampler)
            complex_fir(piece.data(), r.resampler->data(), shifted.data(), n);
        else
            resample(&piece[reach], r.time.fraction, shifted.data(), n);
        sample* to = out + (first - origin);
        add_rotated(shifted.data(), r.turn.gain, r.turn.image, to, n);
    }
}

std::vector<sample>
tx_timeline::excerpt(int64_t first, int64_t count, int64_t lowest, int64_t end) const
{
    std::vector<sample> result(count);
    const int64_t from = std::max({ first, lowest, samples.begin() });
    const int64_t to = std::min({ first + count, end, samples.end() });
    if (from < to)
        samples.read(from, to - from, &result[from - first]);
    return result;
}

void tx_timeline::drop_before(int64_t index)
{
    samples.drop_before(std::min(index, samples.end()));
    while (d_runs.size() > 1 && d_runs.front().end <= samples.begin())
        d_runs.pop_front();
}

} // namespace gr::fdsic::kernel
