// The tags and message fields that the blocks exchange. docs/blocks.md describes them.
#pragma once

#include <gnuradio/gr_complex.h>
#include <pmt/pmt.h>
#include <stdexcept>

namespace gr::fdsic {

namespace tag {
inline const pmt::pmt_t DELAY = pmt::mp("fdsic_delay"); // the delay, or why there is none
inline const pmt::pmt_t AMBIGUOUS = pmt::mp("fdsic_ambiguous"); // whether the delay is
inline const pmt::pmt_t LOST = pmt::mp("fdsic_lost"); // rx samples missing before this
inline const pmt::pmt_t DUE = pmt::mp("fdsic_filter_due"); // the window's id
inline const pmt::pmt_t AUTOMATIC = pmt::mp("automatic"); // such a tag's source, if it is
} // namespace tag

// The receivers take window ids in turn, so that an id says whose window it is.
struct window_ids {
    int receivers;

    long of(int receiver, long count) const { return count * receivers + receiver; }
    int receiver(long id) const { return std::abs(id % receivers); }
    long count(long id) const { return id / receivers; }
};

inline bool has_field(const pmt::pmt_t& message, const char* name)
{
    return pmt::is_dict(message) && pmt::dict_has_key(message, pmt::mp(name));
}

inline pmt::pmt_t field(const pmt::pmt_t& message, const char* name)
{
    if (!has_field(message, name))
        throw std::invalid_argument(std::string("it has no field ") + name);
    return pmt::dict_ref(message, pmt::mp(name), pmt::PMT_NIL);
}

// Python sends a whole number as a long, and GNU Radio's offsets are uint64.
inline int64_t to_integer(const pmt::pmt_t& number)
{
    return pmt::is_uint64(number) ? pmt::to_uint64(number) : pmt::to_long(number);
}

using fields = std::initializer_list<std::pair<const char*, pmt::pmt_t>>;

inline pmt::pmt_t with_fields(pmt::pmt_t message, fields added)
{
    for (const auto& [name, value] : added)
        message = pmt::dict_add(message, pmt::mp(name), value);
    return message;
}

} // namespace gr::fdsic
