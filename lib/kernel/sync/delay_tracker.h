// Holds the delay: searches for it, checks that it still matches, and follows its slide.
#pragma once

#include "kernel/sync/receiver_paths.h"
#include <utility>

namespace gr::fdsic::kernel {

// A gap that doubles each time it is used.
class back_off
{
public:
    back_off(int64_t shortest, int64_t longest)
        : d_shortest(shortest), d_longest(longest), d_gap(shortest)
    {
    }

    bool is_due(int64_t now) const { return now >= d_due; }
    void used(int64_t now)
    {
        d_due = now + d_gap;
        d_gap = std::min(2 * d_gap, d_longest);
    }
    // Shortens the gap by one part in `parts`.
    void relax(int parts) { d_gap = std::max(d_gap - d_gap / parts, d_shortest); }
    void reset() { d_due = 0, d_gap = d_shortest; }

private:
    int64_t d_shortest, d_longest, d_gap, d_due = 0;
};

class delay_tracker
{
public:
    static constexpr int SHORTEST = 64; // rx samples that a look needs
    static constexpr int SEARCH_LENGTH = 1 << 14;
    static constexpr int LONGEST = 1 << 19; // a search this long takes about 0.1 s
    static constexpr int USUAL_MAX_DELAY = 1 << 16, WIDEST = 1 << 21;

    // `switched` is to another receiver, which still hears the path that one has lost.
    enum class event { waiting, none, found, slid, slipped, switched };

    delay_tracker(std::optional<int64_t> given, int max_delay, bool watch);

    std::optional<int64_t> delay() const { return d_delay; }
    // That of the strongest path, which may lie a little off a delay that was given.
    int64_t path_delay() const { return d_delay.value_or(0) + d_path_lag; }
    bool heard() const { return d_usual.gain > 0; }
    const usual_match& usual() const { return d_usual; }

    bool ambiguous() const { return d_ambiguous; }
    // Why there is no delay, or why the one held is doubted; otherwise null.
    const char* reason() const { return d_reason; }
    // How far behind the aligned tx a later look may read.
    int64_t history() const;
    // The first rx sample that a later look may read.
    int64_t oldest_rx() const;
    // Until this rx sample, the last slip has left no tx on the air.
    int64_t resumes_at() const { return d_resumes_at; }

    // The first rx sample of the next look, and the position at which it is due.
    int64_t next_start() const { return d_start; }
    int length() const;
    int64_t next_look(const patience& limits) const;
    // The next look cannot be taken ahead of the output.
    void keep_in_step() { d_settled = d_start; }
    // It reads no rx from `horizon` on.
    event look(stream_pair& s, int64_t horizon);
    // tx and rx as a check last saw them match.
    std::optional<aligned_example> take_example() { return std::exchange(d_example, {}); }

    // A burst was found at this delay.
    void lock(int64_t delay, const match& found);
    // After lock(): finds that burst in the other receivers, as receiver_paths::survey.
    void survey(stream_pair& s, const signal& tx, int64_t first);
    // Holds another transmitter's delay, until it finds its own.
    bool may_borrow() const { return !heard() && (!d_delay || d_borrowed); }
    void borrow(int64_t delay);
    // A burst was found at `index`, so no check is needed for a while.
    void vouch(int64_t index, const match& found);
    // The streams may have slipped at `index`.
    void doubt(int64_t index);
    // No look begins before `index`.
    void skip_to(int64_t index) { d_start = std::max(d_start, d_unbroken_since = index); }
    void shift(int64_t samples);

private:
    static constexpr int STEP = SEARCH_LENGTH / 2;
    static constexpr int RECHECK_AFTER =
        3571;                               // prime, so it cannot keep step with frames
    static constexpr int SLIDE = 2;         // the largest move that is not a slip
    static constexpr int GIVEN_WITHIN = 32; // of the strongest path
    // Each stalls the other transmitters, and a very faint one is never found.
    static constexpr int BORROWED_WIDE_SEARCHES = 4;

    // The checks come before the searches.
    enum class stage {
        listen,
        check,
        long_check,
        short_search,
        search,
        wide_search,
        long_search
    };

    static double power(const signal& rx)
    {
        return sum_of_squares(rx.data(), rx.size()) / rx.size();
    }
    static bool may_look_ahead(const patience& limits)
    {
        return limits.recorded && limits.rx_ahead >= 2 * LONGEST;
    }
    int64_t path_time(const stream_pair& s) const;
    bool is_sought() const;
    // Whether a search this long is sure to find the path, even between two samples.
    bool shows_in(int samples) const
    {
        return d_usual.coherence * samples > 8 * search_result::SIGNIFICANT;
    }
    usual_match::extent extent(const stream_pair& s, int64_t end) const;
    event listen(const stream_pair& s, const signal& rx);
    event check(stream_pair& s, signal rx);
    event passed(const match& now, int step);
    event search(stream_pair& s, const signal& rx);
    void listen_to(stream_pair& s, const receiver_paths::path& path);
    search_result search_newest(stream_pair& s) const;
    event weigh(stream_pair& s, const signal& rx, const search_result& peak);
    event failed(stream_pair& s, const search_result& result, int count);
    event first_heard(search_result peak);
    event adopt(const search_result& peak, bool is_first);
    event go_on(stage next, int64_t samples, event outcome = event::none);

    std::optional<int64_t> d_delay;
    int d_max_delay;
    bool d_watch;
    bool d_as_given; // only the lags around it are searched
    int d_path_lag = 0;
    receiver_paths d_paths;
    bool d_borrowed = false;
    bool d_may_move = false;      // no output has been aligned by this delay yet
    bool d_tx_was_silent = false; // where the last search expected it
    int d_borrowed_wide_searches = 0;
    usual_match d_usual;
    bool d_ambiguous = false;
    const char* d_reason = nullptr;
    std::optional<aligned_example> d_example;

    stage d_stage = stage::search;
    int64_t d_start = 0;
    int d_long_length = 0;
    int64_t d_settled = 0; // a recording is output up to here before the next look
    int64_t d_resumes_at = 0, d_unbroken_since = 0;
    back_off d_searches, d_wide_searches, d_surveys;
    int d_reach = 0;              // of the wide search under way
    int d_prompt_attempts;        // for a first delay, while tx may be on its way to rx
    double d_loudest = 0;         // rx's power in any search for a first delay
    bool d_heard_both = false;    // some search had both tx and rx to compare
    int64_t d_missing_since = 0;  // ENDLESS while the interference is heard
    int64_t d_on_trial_until = 0; // a better peak may replace the delay until then
    int d_last_step = 0;          // the way that the last check would have slid

    std::optional<int64_t> d_remote_peak; // seen beside ours, so not ours
    struct former_path {
        int64_t delay;
        usual_match usual;
    };
    std::optional<former_path> d_former; // in case the slip was a passing fault
};

} // namespace gr::fdsic::kernel
