#include "kernel/align/lane.h"

namespace gr::fdsic::kernel {

namespace {
using need = stream_pair::need;
using upset = burst_follower::upset;

constexpr int PRECURSOR = stream_pair::PRECURSOR;
static_assert(JUMP_NEXT + RESAMPLER_REACH <= PRECURSOR && JUMP_PAST <= ECHO_TAIL);

bool is_ours(const stream_tag& t) { return t.key.rfind("fdsic_", 0) == 0; }

std::optional<int64_t> given_delay(const settings& given, int index)
{
    return given.delays[index % given.delays.size()];
}
} // namespace

// A transmitter is usually loudest in the receiver of the same number.
lane::lane(const settings& given, int index, rx_streams& rx)
    : streams(rx, index % rx.channels(), given.samp_rate),
      d_delay(given_delay(given, index), given.max_delay, given.track),
      d_losses(given.live == false),
      d_listens(given.track || !given_delay(given, index)),
      d_alone(given.tx_channels == 1)
{
    streams.limits.recorded = given.live == false;
    if (!is_kept(given, index))
        streams.tx_turn = offset_turn(given);
}

// A tag of ours on an input is from another canceller, and would mislead this one.
void lane::add_tx_tag(const stream_tag& t)
{
    if (is_ours(t))
        return;
    d_tx_tags.push_back(t);
    d_reader.read_tx(t, streams);
}

void lane::resume(int64_t tx_lost, int64_t rx_lost)
{
    auto& s = streams;
    const int64_t tx_end = s.tx.samples.end(), rx_end = s.rx.end();
    while (!d_tx_tags.empty() && d_tx_tags.back().index >= tx_end)
        d_tx_tags.pop_back();
    s.tx_stamps.erase(s.tx_stamps.lower_bound(tx_end), s.tx_stamps.end());
    s.bursts.erase(s.bursts.upper_bound(tx_end), s.bursts.end());
    while (!s.stamps.empty() && s.stamps.back().index >= rx_end)
        s.stamps.pop_back();
    d_reader = {};
    if (!s.tx.withholding()) {
        s.plan_through(tx_end);
        s.tx.place(tx_end, s.tx.time_of(tx_end) + tx_lost, s.tx.last_turn());
    }
    s.lost += rx_lost;
    announce(tag::LOST, rx_lost);
    d_announced = {};
    d_delay.doubt(rx_end);
}

int64_t lane::tx_time() const
{
    return streams.tx_time(streams.position, d_delay.delay().value_or(0));
}

void lane::announce(const std::string& key, value said)
{
    out_tags.push_back({ streams.position, key, std::move(said) });
}

void lane::announce_delay()
{
    const auto announce_if_new = [this](const auto& state) {
        if (const decltype(d_announced) now = state;
            std::exchange(d_announced, now) != now)
            announce(tag::DELAY, state);
    };
    const char* reason = d_delay.reason() ? d_delay.reason()
                         : d_bursts.is_lost(streams)
                             ? "the next burst cannot be found in rx"
                             : nullptr;
    reason ? announce_if_new(reason) : announce_if_new(*d_delay.delay());
    if (std::exchange(d_announced_ambiguous, d_delay.ambiguous()) != d_delay.ambiguous())
        announce(tag::AMBIGUOUS, d_delay.ambiguous());
}

// Before anything that may make tx jump.
void lane::keep_course()
{
    if (d_course || !d_delay.delay() || d_delay.resumes_at() >= streams.position)
        return;
    d_course = { tx_time(), {} };
    streams.tx.read(tx_time(), JUMP_NEXT, d_course->next.data());
}

// After an underflow tx resumes from silence, which the stream shows as it is.
void lane::announce_jump()
{
    const auto course = std::exchange(d_course, {});
    if (!course || course->time == tx_time() || d_delay.resumes_at() > streams.position)
        return;
    signal around(JUMP_PAST + JUMP_NEXT);
    streams.tx.read(tx_time() - JUMP_PAST, around.size(), around.data());
    around.insert(around.end(), course->next.begin(), course->next.end());
    announce(tag::JUMP, std::move(around));
}

bool lane::take_stamp()
{
    const int64_t before = tx_time();
    const auto loss = d_losses.take_stamp(
        streams,
        d_listens && d_delay.delay() ? std::optional(d_delay.path_delay()) : std::nullopt,
        d_delay.usual());
    if (loss && loss->samples > 0) {
        streams.move_grid(before, loss->fraction);
        d_delay.shift(loss->already_found);
        d_delay.skip_to(streams.position);
        if (d_delay.heard())
            d_bursts.realign(upset::loss);
        announce(tag::LOST, loss->samples - loss->already_found);
    } else if (loss && loss->shared > 0) {
        d_delay.skip_to(streams.position);
        announce(tag::LOST, loss->shared);
    }
    return loss.has_value();
}

bool lane::follow_bursts()
{
    using event = burst_follower::event;
    const event outcome = d_bursts.look(streams, d_delay);
    if (outcome == event::joined_late)
        announce(tag::LOST, 0);
    return outcome != event::waiting;
}

// Whether tx's timeline holds from the position to the rx sample `end`, with no burst to
// be placed and no loss to be judged on the way. Nothing if that must wait for input.
std::optional<bool> lane::runs_on_to(int64_t end)
{
    auto& s = streams;
    const int64_t first = s.tx.index_at(tx_time()), last = first + end - s.position;
    if (!s.await_tx_index(last) || !s.await_rx(end, 0))
        return {};
    return !s.seeking && s.next_gap(end) == end &&
           s.bursts.lower_bound(first) == s.bursts.lower_bound(last) &&
           !(s.rx.view.is_last && s.rx.view.end <= d_delay.next_start());
}

bool lane::track_delay()
{
    using event = delay_tracker::event;
    const int64_t before = d_delay.delay().value_or(0);
    const int64_t end = d_delay.next_start() + d_delay.length();
    if (streams.position < d_delay.next_start()) {
        const auto clear = runs_on_to(end);
        if (clear == false)
            d_delay.keep_in_step();
        if (clear != true)
            return clear.has_value();
    }
    if (!streams.await_heard_tx(streams.tx_time(end, d_delay.path_delay())))
        return false;
    const bool borrowed = d_delay.may_borrow();
    const event outcome =
        d_delay.look(streams, d_bursts.horizon(streams, d_delay.path_delay(), end));
    const int64_t step = d_delay.delay().value_or(0) - before;
    if (outcome == event::found) {
        d_bursts.realign(upset::found);
    } else if (outcome == event::switched) {
        d_bursts.change_receiver();
    } else if (outcome == event::slid) {
        d_bursts.slide(step);
    } else if (outcome == event::slipped && borrowed) { // nothing was lost
        d_bursts.realign(upset::found);
        announce(tag::LOST, 0);
    } else if (outcome == event::slipped) {
        d_bursts.realign(upset::slip);
        d_losses.note_untagged(-step);
        announce(tag::LOST, std::max<int64_t>(-step, 0));
    }
    // Under other transmitters, so short an example would mistime tx after a loss.
    if (auto example = d_delay.take_example(); example && d_alone)
        d_bursts.offer(std::move(*example), streams.tx.index_at(tx_time()));
    return outcome != event::waiting;
}

// Returns for how many of the next `count` outputs tx is known.
int64_t lane::reach_tx(int64_t count)
{
    auto& s = streams;
    const int64_t now = tx_time();
    const int64_t known = s.reach_tx_or_pause(now + count + PRECURSOR, now);
    const int64_t oldest = d_bursts.oldest_needed(s).value_or(s.tx.index_at(now));
    s.drop_tx_before(
        std::max(oldest - d_delay.history(),
                 std::min(s.tx.index_at(now), s.tx.samples.end() - s.MAX_HELD)));
    s.waiting_for = need::tx;
    return known - PRECURSOR - now;
}

int64_t lane::next_look() const
{
    return d_listens
               ? std::max(d_bursts.next_look(streams, d_delay), d_delay.resumes_at())
               : ENDLESS;
}

void lane::read_tx(int64_t count, sample* out) const
{
    const int64_t from = d_delay.delay() ? d_delay.resumes_at() : ENDLESS;
    const int64_t zeros = std::clamp<int64_t>(from - streams.position, 0, count);
    std::fill_n(out, zeros, sample{});
    streams.tx.read(tx_time() + zeros, count - zeros, out + zeros);
}

// The tags of the next `count` outputs. Those of tx that never reaches them are dropped.
void lane::pass_tags(int64_t count)
{
    const auto& s = streams;
    const int64_t end = s.tx.index_at(tx_time() + count);
    for (; !d_tx_tags.empty() && d_tx_tags.front().index < end; d_tx_tags.pop_front()) {
        const int64_t index = d_tx_tags.front().index;
        const int64_t ahead = s.tx.time_of(index).whole - tx_time();
        if (ahead >= 0 && s.tx.is_placed(index) && d_delay.delay())
            out_tags.emplace_back(d_tx_tags.front()).index = s.position + ahead;
    }
}

bool lane::prepare()
{
    auto& s = streams;
    for (bool going = true; going;) {
        s.waiting_for = need::space;
        if (!s.stamps.empty() && s.stamps.front().index <= s.position)
            keep_course(), going = take_stamp();
        else if (reach_tx(1) < 1)
            going = false;
        else if (next_look() <= s.position)
            keep_course(), going = follow_bursts();
        else if (d_delay.next_look(s.limits) <= s.position)
            keep_course(), going = track_delay();
        else
            return s.waiting_for = need::space, true;
    }
    return false;
}

int64_t lane::reach(int64_t count)
{
    auto& s = streams;
    const int64_t end = std::min({ s.position + count,
                                   s.stamps.empty() ? ENDLESS : s.stamps.front().index,
                                   d_delay.next_look(s.limits),
                                   next_look() });
    count = reach_tx(end - s.position);
    return std::min(count, next_look() - s.position); // that tx may hold a burst
}

void lane::write(sample* out, int64_t count)
{
    announce_delay(), announce_jump();
    read_tx(count, out);
    pass_tags(count);
    streams.position += count;
}

void lane::wait_for_rx()
{
    auto& s = streams;
    const bool ended = s.rx.view.is_last;
    const bool whole = !ended || s.position == 0 || s.await_tx(tx_time() + 2 * PRECURSOR);
    s.waiting_for = !ended ? need::rx : whole ? need::nothing : need::tx;
}

std::optional<int64_t> lane::heard_offset() const
{
    return d_delay.heard() ? std::optional(*d_delay.delay() - streams.lost)
                           : std::nullopt;
}

bool lane::borrow(int64_t offset)
{
    const auto before = d_delay.delay();
    const int64_t delay = offset + streams.lost;
    if (!d_delay.may_borrow() || before == delay)
        return false;
    if (before &&
        std::abs(delay - *before) > 1) // a slip, which leaves the channel as it is
        announce(tag::LOST, 0);
    d_delay.borrow(delay);
    return true;
}

} // namespace gr::fdsic::kernel
