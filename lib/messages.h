// The kernel's messages and tags, to and from GNU Radio's.
#pragma once

#include "kernel/ports.h"
#include <gnuradio/tags.h>

namespace gr::fdsic {

// What the kernel has no type for becomes nothing, and what is no dict has no fields.
kernel::fields to_fields(const pmt::pmt_t& message);
// The fields, added to another message or to an empty one.
pmt::pmt_t to_pmt(const kernel::fields& message, pmt::pmt_t onto = pmt::make_dict());

kernel::stream_tag from_tag(const tag_t& t, int64_t index);
tag_t to_tag(const kernel::stream_tag& t, uint64_t offset);

} // namespace gr::fdsic
