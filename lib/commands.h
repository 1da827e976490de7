// What users and UHD send to the subtract block.
#pragma once

#include <pmt/pmt.h>
#include <vector>

namespace gr::fdsic {

// A symbol, a dict, or the single pair that Companion's buttons send, as names that are
// each on or off.
inline std::vector<std::pair<std::string, bool>> parse_commands(const pmt::pmt_t& message)
{
    if (pmt::is_symbol(message))
        return { { pmt::symbol_to_string(message), true } };
    std::vector<std::pair<std::string, bool>> commands;
    const bool single = pmt::is_pair(message) && pmt::is_symbol(pmt::car(message));
    for (pmt::pmt_t rest = single ? pmt::list1(message) : message; !pmt::is_null(rest);
         rest = pmt::cdr(rest)) {
        const pmt::pmt_t value = pmt::cdar(rest);
        commands.emplace_back(pmt::symbol_to_string(pmt::caar(rest)),
                              pmt::is_number(value) ? pmt::to_double(value) != 0
                                                    : value != pmt::PMT_F);
    }
    return commands;
}

// The event codes, in a message from a USRP sink, that report a fault.
inline std::vector<std::string> parse_tx_faults(const pmt::pmt_t& message)
{
    std::vector<std::string> faults;
    if (!pmt::is_dict(pmt::cdr(message)))
        return faults;
    for (pmt::pmt_t codes =
             pmt::dict_ref(pmt::cdr(message), pmt::mp("event_code"), pmt::PMT_NIL);
         pmt::is_pair(codes);
         codes = pmt::cdr(codes))
        if (const std::string code = pmt::symbol_to_string(pmt::car(codes));
            code != "burst_ack")
            faults.push_back(code);
    return faults;
}

} // namespace gr::fdsic
