#include "aligner.h"

namespace gr::fdsic {

namespace {
using kernel::MARGIN, kernel::NEVER;

constexpr int LONGEST_LEAD = 1 << 19; // of tx over the air: twice an N210's buffer

const pmt::pmt_t RX_TIME = pmt::mp("rx_time"), RX_RATE = pmt::mp("rx_rate");
const pmt::pmt_t TX_TIME = pmt::mp("tx_time"), TX_EOB = pmt::mp("tx_eob");
} // namespace

aligner::aligner(std::optional<int64_t> delay,
                 int max_delay,
                 double samp_rate,
                 bool watch)
    : d_delay(delay, max_delay, watch), d_clock(samp_rate)
{
}

void aligner::add_tx_tag(const tag_t& t)
{
    d_tx_tags.push_back(t);
    if (t.key == TX_TIME) {
        d_unplaced.push_back(t);
        d_timed_bursts = true;
    } else if (t.key == TX_EOB && t.value != pmt::PMT_F) {
        d_burst_end = t.offset + 1;
    }
}

void aligner::resume(int64_t tx_lost, int64_t rx_lost)
{
    const auto forget_from = [](std::deque<tag_t>& tags, int64_t index) {
        while (!tags.empty() && int64_t(tags.back().offset) >= index)
            tags.pop_back();
    };
    forget_from(d_tx_tags, d_tx.pushed());
    forget_from(d_unplaced, d_tx.pushed());
    forget_from(d_rx_tags, d_rx.end());
    d_tx.place(d_tx.pushed(), d_tx.known_until() + tx_lost);
    d_lost += rx_lost;
    announce(tag::LOST, pmt::from_long(rx_lost));
    d_announced = pmt::PMT_NIL;
    d_delay.doubt(d_rx.end());
}

bool aligner::between_bursts() const
{
    return d_clock.started() && d_tx.pushed() == d_burst_end &&
           (d_timed_bursts || d_burst_end == 0);
}

void aligner::announce(const pmt::pmt_t& key, const pmt::pmt_t& value)
{
    tag_t& t = tx_out_tags.emplace_back();
    t.offset = d_position, t.key = key, t.value = value;
}

// The tags of the sample at d_position.
void aligner::pass_rx_tags()
{
    pmt::pmt_t stamp;
    std::optional<double> rate;
    for (; !d_rx_tags.empty() && int64_t(d_rx_tags.front().offset) <= d_position;
         d_rx_tags.pop_front()) {
        const tag_t& t = rx_out_tags.emplace_back(d_rx_tags.front());
        if (t.key == RX_TIME)
            stamp = t.value;
        else if (t.key == RX_RATE && pmt::is_real(t.value) && pmt::to_double(t.value) > 0)
            rate = pmt::to_double(t.value);
    }
    if (const int64_t lost =
            stamp ? d_clock.observe_rx(stamp, rate, d_position + d_lost) : 0) {
        // The stamp counts losses that a search has already taken up as delay.
        const int64_t found = lost >= d_untagged - 2 ? std::min(lost, d_untagged) : 0;
        d_delay.shift(found);
        d_lost += lost;
        announce(tag::LOST, pmt::from_long(lost - found));
    }
    if (stamp)
        d_untagged = 0;
    d_rx_started = true;
}

// The tags of the next `count` aligned samples. Those of samples that never reach the
// output are dropped.
void aligner::pass_tx_tags(int64_t count)
{
    for (; !d_tx_tags.empty() && int64_t(d_tx_tags.front().offset) < d_tx.pushed();
         d_tx_tags.pop_front()) {
        const int64_t ahead = d_tx.time_of(d_tx_tags.front().offset) - tx_time();
        if (ahead >= count)
            break;
        if (ahead >= 0 && d_delay.delay())
            tx_out_tags.emplace_back(d_tx_tags.front()).offset = d_position + ahead;
    }
}

// tx_time means something only against rx_time, which comes with rx's first sample.
void aligner::place_bursts()
{
    for (; d_rx_started && !d_unplaced.empty() &&
           int64_t(d_unplaced.front().offset) < d_tx.pushed();
         d_unplaced.pop_front())
        if (const auto time = d_clock.periods(d_unplaced.front().value))
            d_tx.place(d_unplaced.front().offset, *time);
}

void aligner::take_tx(const input_view& tx, int64_t count)
{
    const int64_t index = d_tx.pushed();
    count = std::min(count, tx.end - index);
    if (count <= 0)
        return;
    const bool timed = !d_unplaced.empty() && int64_t(d_unplaced.front().offset) == index;
    if (d_silent_until > 0 && !timed)
        d_tx.place(index, d_silent_until); // it airs at once; a search finds exactly when
    d_silent_until = 0;
    d_tx.push(tx.samples + (index - tx.first), count);
    place_bursts();
}

void aligner::absorb_tx(const input_view& tx) { take_tx(tx, MAX_HELD - d_tx.held()); }

void aligner::absorb_rx(const input_view& rx)
{
    d_rx.push(rx.samples + (d_rx.end() - rx.first),
              std::min(rx.end - d_rx.end(), MAX_HELD - d_rx.size()));
}

// Takes tx up to `time` if it can. Returns the time up to which tx is known.
int64_t aligner::reach_tx(const input_view& tx, int64_t time)
{
    while (d_tx.known_until() < time && d_tx.pushed() < tx.end)
        take_tx(tx, time - d_tx.known_until());
    d_tx.drop_before(tx_time() - std::max(d_delay.history(), d_live ? LONGEST_LEAD : 0));
    if (d_tx.known_until() >= time || tx.is_last)
        return time;
    if (!d_idle_is_silent || !between_bursts())
        return d_tx.known_until();
    d_silent_until = std::max<int64_t>(d_position + d_lost, 1);
    return time;
}

// The first rx sample that does not follow on from the one before it, or else `before`.
int64_t aligner::next_gap(int64_t before) const
{
    for (const tag_t& t : d_rx_tags) {
        const int64_t index = t.offset;
        if (index >= before)
            break;
        if (t.key == RX_TIME && d_clock.periods(t.value) != index + d_lost)
            return index;
    }
    return before;
}

// A search or a check, on the samples about to be output. False if they have not all
// come.
bool aligner::look(const input_view& tx, const input_view& rx)
{
    int64_t end = next_gap(d_position + d_delay.length());
    if (rx.is_last)
        end = std::min(end, rx.end);
    if (const int64_t missing = std::min(end, rx.end) - d_rx.end(); missing > 0)
        d_rx.push(rx.samples + (d_rx.end() - rx.first), missing);
    const int64_t count = end - d_position, reach = d_delay.reach();
    d_need = d_rx.end() < end ? need::rx : need::tx;
    if (d_need == need::rx ||
        reach_tx(tx, tx_time() + count + reach) < tx_time() + count + reach)
        return false;

    std::vector<gr_complex> tx_samples(count + 2 * reach), rx_samples(count);
    d_tx.read(tx_time() - reach, tx_samples.size(), tx_samples.data());
    d_rx.read(d_position, count, rx_samples.data());
    const auto before = d_delay.delay();
    d_delay.look(std::move(tx_samples), std::move(rx_samples));
    if (d_live && d_delay.take_out_of_range())
        search_newest(tx, rx);
    if (before && before != d_delay.delay()) {
        const int64_t lost = std::max<int64_t>(*before - *d_delay.delay(), 0);
        d_untagged += lost;
        announce(tag::LOST, pmt::from_long(lost));
    }
    return true;
}

// A radio's streams that were not started together can be any distance apart. But the
// newest rx always holds some of the newest tx, since the radio paces both.
void aligner::search_newest(const input_view& tx, const input_view& rx)
{
    absorb_tx(tx);
    absorb_rx(rx);
    if (next_gap(d_rx.end()) != d_rx.end())
        return;
    const int64_t count =
        std::min<int64_t>(d_rx.size(), kernel::delay_tracker::SEARCH_LENGTH);
    std::vector<gr_complex> tx_samples(count + LONGEST_LEAD), rx_samples(count);
    const int64_t tx_first = d_tx.known_until() - tx_samples.size(),
                  rx_first = d_rx.end() - count;
    d_tx.read(tx_first, tx_samples.size(), tx_samples.data());
    d_rx.read(rx_first, count, rx_samples.data());
    const auto result = kernel::search_delay(
        std::move(tx_samples), std::move(rx_samples), LONGEST_LEAD / 2, false);
    if (result.outcome == kernel::search_result::found)
        d_delay.set_delay(rx_first + d_lost - tx_first - LONGEST_LEAD / 2 + result.shift,
                          result.coherence);
}

int aligner::run(const input_view& tx,
                 const input_view& rx,
                 gr_complex* tx_out,
                 gr_complex* rx_out,
                 int space)
{
    const int64_t first = d_position;
    while (true) {
        if (d_position == rx.end) {
            d_need = !rx.is_last ? need::rx
                     : d_position == 0 ||
                             reach_tx(tx, tx_time() + MARGIN) == tx_time() + MARGIN
                         ? need::nothing
                         : need::tx;
            break;
        }
        d_need = need::space;
        if (d_position - first == space)
            break;
        pass_rx_tags();
        place_bursts();
        if (d_position == d_delay.next()) {
            if (look(tx, rx))
                continue;
            break;
        }
        const pmt::pmt_t state = d_delay.delay() ? pmt::from_long(*d_delay.delay())
                                                 : pmt::mp(d_delay.reason());
        if (!pmt::eqv(state, d_announced))
            announce(tag::DELAY, d_announced = state);

        const int64_t next_tag = d_rx_tags.empty() ? NEVER : d_rx_tags.front().offset;
        const int64_t source_end = d_rx.size() ? d_rx.end() : rx.end;
        const int64_t wanted =
            std::min({ first + space, source_end, next_tag, d_delay.next() }) -
            d_position;
        const int64_t count = reach_tx(tx, tx_time() + wanted) - tx_time();
        d_need = need::tx;
        if (count <= 0)
            break;

        if (d_delay.delay())
            d_tx.read(tx_time(), count, tx_out);
        else
            std::fill_n(tx_out, count, gr_complex{});
        if (d_rx.size())
            d_rx.read(d_position, count, rx_out);
        else
            std::copy_n(rx.samples + (d_position - rx.first), count, rx_out);
        pass_tx_tags(count);
        tx_out += count, rx_out += count, d_position += count;
        d_rx.drop_before(d_position);
    }
    return d_position - first;
}

void aligner::read_tail(gr_complex* out) const
{
    if (d_delay.delay())
        d_tx.read(tx_time(), MARGIN, out);
    else
        std::fill_n(out, MARGIN, gr_complex{});
}

} // namespace gr::fdsic
