#include "aligner.h"

#include "messages.h"

namespace gr::fdsic {

namespace {
using kernel::ENDLESS;
using need = kernel::stream_pair::need;
using upset = kernel::burst_follower::upset;

constexpr int PRECURSOR = kernel::stream_pair::PRECURSOR;

bool is_ours(const tag_t& t)
{
    return pmt::is_symbol(t.key) && pmt::symbol_to_string(t.key).rfind("fdsic_", 0) == 0;
}
} // namespace

aligner::aligner(std::optional<int64_t> delay,
                 int max_delay,
                 double samp_rate,
                 bool watch,
                 bool recorded)
    : streams(samp_rate),
      d_delay(delay, max_delay, watch),
      d_losses(recorded),
      d_listens(watch || !delay)
{
}

// A tag of ours on an input is from another canceller, and would mislead this one.
void aligner::add_tx_tag(const tag_t& t)
{
    if (is_ours(t))
        return;
    d_tx_tags.push_back(t);
    d_reader.read_tx(t, streams);
}

void aligner::add_rx_tag(const tag_t& t)
{
    d_rx_tags.push_back(t);
    d_reader.read_rx(t, streams);
}

void aligner::resume(int64_t tx_lost, int64_t rx_lost)
{
    auto& s = streams;
    const int64_t tx_end = s.tx.samples.end(), rx_end = s.rx.end();
    const auto forget_from = [](std::deque<tag_t>& tags, int64_t index) {
        while (!tags.empty() && int64_t(tags.back().offset) >= index)
            tags.pop_back();
    };
    forget_from(d_tx_tags, tx_end);
    forget_from(d_rx_tags, rx_end);
    s.bursts.erase(s.bursts.upper_bound(tx_end), s.bursts.end());
    while (!s.stamps.empty() && s.stamps.back().index >= rx_end)
        s.stamps.pop_back();
    d_reader = {};
    if (!s.tx.withholding()) {
        s.plan_through(tx_end);
        s.tx.place(tx_end, s.tx.time_of(tx_end) + tx_lost, s.tx.last_turn());
    }
    s.lost += rx_lost;
    announce(tag::LOST, pmt::from_long(rx_lost));
    d_announced = pmt::PMT_NIL;
    d_delay.doubt(rx_end);
}

int64_t aligner::tx_time() const
{
    return streams.tx_time(streams.position, d_delay.delay().value_or(0));
}

void aligner::announce(const pmt::pmt_t& key, const pmt::pmt_t& value)
{
    tag_t& t = tx_out_tags.emplace_back();
    t.offset = streams.position, t.key = key, t.value = value;
}

void aligner::announce_delay()
{
    const pmt::pmt_t state =
        d_delay.reason() ? pmt::mp(d_delay.reason()) : pmt::from_long(*d_delay.delay());
    if (!pmt::eqv(state, d_announced))
        announce(tag::DELAY, d_announced = state);
    if (std::exchange(d_announced_ambiguous, d_delay.ambiguous()) != d_delay.ambiguous())
        announce(tag::AMBIGUOUS, pmt::from_bool(d_delay.ambiguous()));
}

bool aligner::take_stamp()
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
        announce(tag::LOST, pmt::from_long(loss->samples - loss->already_found));
    }
    return loss.has_value();
}

bool aligner::follow_bursts()
{
    using event = kernel::burst_follower::event;
    const event outcome = d_bursts.look(streams, d_delay);
    if (outcome == event::joined_late)
        announce(tag::LOST, pmt::from_long(0));
    return outcome != event::waiting;
}

bool aligner::track_delay()
{
    using event = kernel::delay_tracker::event;
    const int64_t before = d_delay.delay().value_or(0);
    const int64_t end = d_delay.next_start() + d_delay.length();
    if (!streams.await_heard_tx(streams.tx_time(end, d_delay.path_delay())))
        return false;
    const event outcome =
        d_delay.look(streams, d_bursts.horizon(streams, d_delay.path_delay(), end));
    const int64_t step = d_delay.delay().value_or(0) - before;
    if (outcome == event::found) {
        d_bursts.realign(upset::found);
    } else if (outcome == event::slid) {
        d_bursts.slide(step);
    } else if (outcome == event::slipped) {
        d_bursts.realign(upset::slip);
        d_losses.note_untagged(-step);
        announce(tag::LOST, pmt::from_long(std::max<int64_t>(-step, 0)));
    }
    if (const auto example = d_delay.take_example())
        d_bursts.offer(*example, streams.tx.index_at(tx_time()));
    return outcome != event::waiting;
}

// Returns for how many of the next `count` outputs tx is known.
int64_t aligner::reach_tx(int64_t count)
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

int64_t aligner::next_look() const
{
    return d_listens ? d_bursts.next_look(streams, d_delay) : ENDLESS;
}

void aligner::read_tx(int64_t count, gr_complex* out) const
{
    if (d_delay.delay())
        streams.tx.read(tx_time(), count, out);
    else
        std::fill_n(out, count, gr_complex{});
}

// The tags of the next `count` outputs. Those of tx that never reaches them are dropped.
void aligner::pass_tags(int64_t count)
{
    const auto& s = streams;
    for (; !d_rx_tags.empty() && int64_t(d_rx_tags.front().offset) < s.position + count;
         d_rx_tags.pop_front())
        rx_out_tags.push_back(d_rx_tags.front());
    const int64_t end = s.tx.index_at(tx_time() + count);
    for (; !d_tx_tags.empty() && int64_t(d_tx_tags.front().offset) < end;
         d_tx_tags.pop_front()) {
        const int64_t index = d_tx_tags.front().offset;
        const int64_t ahead = s.tx.time_of(index).whole - tx_time();
        if (ahead >= 0 && s.tx.is_placed(index) && d_delay.delay())
            tx_out_tags.emplace_back(d_tx_tags.front()).offset = s.position + ahead;
    }
}

// Up to the next thing that must be looked at.
int64_t aligner::write(gr_complex* tx_out, gr_complex* rx_out, int64_t space)
{
    auto& s = streams;
    const bool queued = s.rx.end() > s.position;
    int64_t count = std::min({ s.position + space,
                               queued ? s.rx.end() : s.rx_view.end,
                               s.stamps.empty() ? ENDLESS : s.stamps.front().index,
                               d_delay.next_look(s.limits),
                               next_look() }) -
                    s.position;
    count = reach_tx(count);
    count = std::min(count, next_look() - s.position); // that tx may hold a burst
    if (count <= 0)
        return 0;

    announce_delay();
    read_tx(count, tx_out);
    if (queued)
        s.rx.read(s.position, count, rx_out);
    else
        std::copy_n(s.rx_view.samples + (s.position - s.rx_view.first), count, rx_out);
    pass_tags(count);
    s.position += count;
    if (d_delay.next_start() < s.position) // a look that could not wait will come back
        s.take_rx(s.position);
    s.rx.drop_before(std::min(s.position, d_delay.next_start()));
    return count;
}

int aligner::run(gr_complex* tx_out, gr_complex* rx_out, int space)
{
    auto& s = streams;
    int done = 0;
    s.awaits_heard_tx = false;
    for (bool going = true; going;) {
        if (s.position == s.rx_view.end) {
            const bool ended = s.rx_view.is_last;
            const bool whole =
                !ended || s.position == 0 || s.await_tx(tx_time() + 2 * PRECURSOR);
            s.waiting_for = !ended ? need::rx : whole ? need::nothing : need::tx;
            break;
        }
        s.waiting_for = need::space;
        if (done == space)
            break;
        if (!s.stamps.empty() && s.stamps.front().index <= s.position)
            going = take_stamp();
        else if (reach_tx(1) < 1)
            going = false;
        else if (next_look() <= s.position)
            going = follow_bursts();
        else if (d_delay.next_look(s.limits) <= s.position)
            going = track_delay();
        else
            done += write(tx_out + done, rx_out + done, space - done);
    }
    return done;
}

} // namespace gr::fdsic
