// Decides when to search for the delay, and when to check that it still holds.
#pragma once

#include "kernel/refresh_schedule.h"
#include "kernel/sync/delay_search.h"
#include <optional>
#include <utility>

namespace gr::fdsic::kernel {

class delay_tracker
{
public:
    static constexpr int SHORTEST = 64; // rx samples that a search needs
    static constexpr int SEARCH_LENGTH = 1 << 14;

    delay_tracker(std::optional<int64_t> given, int max_delay, bool watch)
        : d_delay(given),
          d_max_delay(max_delay),
          d_watch(watch),
          d_prompt_attempts(max_delay / STEP + 4),
          d_next(given && !watch ? NEVER : 0),
          d_searching(!given)
    {
    }

    std::optional<int64_t> delay() const { return d_delay; }
    // Why there is no delay yet.
    const char* reason() const { return d_reason; }
    // How far behind the aligned tx a later look may read.
    int history() const { return d_next == NEVER ? 0 : d_max_delay; }

    // The next look: its first rx sample, how many, and the extra tx it needs on each
    // side.
    int64_t next() const { return d_next; }
    int length() const
    {
        return listening() ? STEP : d_searching ? SEARCH_LENGTH : CHECK_LENGTH;
    }
    int reach() const { return d_searching && !listening() ? d_max_delay : 0; }

    // rx may be shorter than length(); tx is aligned by delay(), or by 0 when there is
    // none.
    void look(std::vector<sample> tx, std::vector<sample> rx)
    {
        if (int(rx.size()) < SHORTEST) {
            if (d_next == 0)
                d_reason = "rx is too short to find the delay in";
            d_next += std::max<size_t>(rx.size(), 1);
        } else if (listening()) {
            listen(rx);
        } else if (d_searching) {
            search(std::move(tx), std::move(rx));
        } else {
            check(coherence(tx.data(), rx.data(), rx.size()), rx.size());
        }
    }

    // True now and then, while search after search finds nothing.
    bool take_out_of_range() { return std::exchange(d_out_of_range, false); }

    // The streams may have slipped at `index`, so search once there is history to search
    // in.
    void doubt(int64_t index)
    {
        if (!d_delay)
            return;
        d_next = index + (history() ? 0 : d_max_delay);
        d_searching = true;
    }

    void shift(int64_t samples)
    {
        if (d_delay)
            *d_delay += samples;
    }

    void set_delay(int64_t delay, double coherence)
    {
        d_delay = delay;
        d_usual = coherence;
        d_searching = false;
        d_found = true;
        d_failures = 0;
        if (!d_watch)
            d_next = NEVER;
    }

private:
    static constexpr int STEP = SEARCH_LENGTH / 2;
    static constexpr int CHECK_LENGTH = 1 << 10, CHECK_EVERY = 1 << 15;
    static constexpr int IDLE_CHECK_EVERY =
        3571; // prime, so it cannot keep step with frames
    // A search takes milliseconds, so those that change nothing are spaced ever wider.
    static constexpr int MAX_PAUSE = 1 << 19;
    static constexpr double SLIPPED = 0.6; // of the usual coherence

    void search(std::vector<sample> tx, std::vector<sample> rx)
    {
        if (!d_delay)
            d_loudest = std::max(d_loudest, level(rx));
        const search_result result =
            search_delay(std::move(tx), std::move(rx), d_max_delay, d_delay.has_value());
        if (result.outcome == search_result::found) {
            const bool changed = !d_delay || result.shift != 0;
            if (changed)
                d_pause = STEP;
            pause();
            return set_delay(d_delay.value_or(0) + result.shift, result.coherence);
        }
        if (result.outcome == search_result::unrelated)
            d_reason = "rx does not correlate with tx at any delay in range";
        else if (!d_heard_both)
            d_reason = result.outcome == search_result::silent_tx ? "tx is silent"
                                                                  : "rx is silent";
        d_heard_both |= result.outcome == search_result::unrelated;
        d_searching = !d_delay;
        if (d_searching && result.outcome != search_result::unrelated)
            d_next += SEARCH_LENGTH;
        else if (d_searching &&
                 d_prompt_attempts-- > 0) // tx may still be on its way to rx
            d_next += STEP;
        else {
            pause();
            d_failures++;
            d_out_of_range =
                d_failures > 2 && d_failures % (d_failures < 12 ? 2 : 16) == 1;
        }
    }

    // Between searches for a first delay. If rx gets louder, tx has probably just begun.
    bool listening() const { return !d_delay && d_next < d_search_at; }

    void listen(const std::vector<sample>& rx)
    {
        if (level(rx) > 4 * d_loudest)
            d_search_at = d_next;
        else
            d_next += rx.size();
    }

    static double level(const std::vector<sample>& rx)
    {
        double sum = 0;
        for (size_t i = 0; i < rx.size(); i += 8)
            sum += is_usable(rx[i]) ? std::norm(rx[i]) : 0;
        return sum / rx.size();
    }

    void pause()
    {
        d_search_at = d_next + d_pause;
        d_next += d_delay ? d_pause : STEP;
        d_pause = std::min(2 * d_pause, MAX_PAUSE);
    }

    void check(double now, size_t samples)
    {
        // So short a look cannot tell a faint interference from chance; a search must.
        const bool faint = d_usual * samples < 30;
        if (now >= 0 &&
            (faint ? d_found && ++d_faint_checks % 64 == 0 : now < SLIPPED * d_usual)) {
            d_searching = true;
            return;
        }
        if (now >= 0) {
            d_usual += (now - d_usual) / (d_usual == 0 ? 1 : 4);
            d_pause = std::max(d_pause - CHECK_EVERY / 8, STEP);
        }
        d_next += now >= 0 ? CHECK_EVERY : IDLE_CHECK_EVERY;
    }

    std::optional<int64_t> d_delay;
    int d_max_delay;
    bool d_watch;
    int d_prompt_attempts;
    int64_t d_next, d_search_at = 0;
    double d_loudest = 0;
    bool d_searching;
    int d_pause = STEP;
    double d_usual = 0;
    int d_failures = 0;
    unsigned d_faint_checks = 0;
    bool d_found = false, d_heard_both = false, d_out_of_range = false;
    const char* d_reason = "";
};

} // namespace gr::fdsic::kernel
