#include "messages.h"

namespace gr::fdsic {

namespace {
using kernel::value;

const pmt::pmt_t AUTOMATIC = pmt::mp("automatic"); // as the source of a tag

value to_scalar(const pmt::pmt_t& item)
{
    if (pmt::is_bool(item))
        return pmt::to_bool(item);
    if (pmt::is_integer(item))
        return int64_t(pmt::to_long(item));
    if (pmt::is_uint64(item)) // as GNU Radio's offsets are
        return int64_t(std::min<uint64_t>(pmt::to_uint64(item), INT64_MAX));
    if (pmt::is_real(item))
        return pmt::to_double(item);
    if (pmt::is_complex(item))
        return pmt::to_complex(item);
    return pmt::is_symbol(item) ? value(pmt::symbol_to_string(item)) : value();
}

value to_value(const pmt::pmt_t& item)
{
    if (pmt::is_c32vector(item))
        return pmt::c32vector_elements(item);
    if (pmt::is_s32vector(item))
        return pmt::s32vector_elements(item);
    if (pmt::is_f64vector(item))
        return pmt::f64vector_elements(item);
    if (pmt::is_pair(item))
        return to_fields(item);
    if (!pmt::is_vector(item))
        return to_scalar(item);
    kernel::values list;
    for (size_t i = 0; i < pmt::length(item); i++)
        list.push_back(to_value(pmt::vector_ref(item, i)));
    return list;
}

struct pmt_maker {
    using pmt_t = pmt::pmt_t;
    template <typename T>
    using array = const std::vector<T>&;

    pmt_t operator()(std::monostate) { return pmt::PMT_NIL; }
    pmt_t operator()(bool flag) { return pmt::from_bool(flag); }
    pmt_t operator()(int64_t number) { return pmt::from_long(number); }
    pmt_t operator()(double number) { return pmt::from_double(number); }
    pmt_t operator()(std::complex<double> number) { return pmt::from_complex(number); }
    pmt_t operator()(const std::string& text) { return pmt::mp(text); }
    pmt_t operator()(array<kernel::sample> a) { return pmt::init_c32vector(a.size(), a); }
    pmt_t operator()(array<int32_t> a) { return pmt::init_s32vector(a.size(), a); }
    pmt_t operator()(array<double> a) { return pmt::init_f64vector(a.size(), a); }
    pmt_t operator()(const kernel::fields& message) { return to_pmt(message); }
    pmt_t operator()(const kernel::values& items)
    {
        const pmt_t list = pmt::make_vector(items.size(), pmt::PMT_NIL);
        for (size_t i = 0; i < items.size(); i++)
            pmt::vector_set(list, i, items[i].visit(*this));
        return list;
    }
};
} // namespace

kernel::fields to_fields(const pmt::pmt_t& message)
{
    kernel::fields result;
    for (pmt::pmt_t rest = message; pmt::is_pair(rest); rest = pmt::cdr(rest))
        if (pmt::is_pair(pmt::car(rest)) && pmt::is_symbol(pmt::caar(rest)))
            result.emplace(pmt::symbol_to_string(pmt::caar(rest)),
                           to_value(pmt::cdar(rest)));
    return result;
}

pmt::pmt_t to_pmt(const kernel::fields& message, pmt::pmt_t onto)
{
    for (const auto& [name, item] : message)
        onto = pmt::dict_add(onto, pmt::mp(name), item.visit(pmt_maker{}));
    return onto;
}

// Only a time stamp and a jump have parts that matter, so no other large value is copied.
kernel::stream_tag from_tag(const tag_t& t, int64_t index)
{
    const bool is_stamp = pmt::is_tuple(t.value) && pmt::length(t.value) == 2;
    const std::string key = pmt::is_symbol(t.key) ? pmt::symbol_to_string(t.key) : "";
    const bool is_jump = key == kernel::tag::JUMP && pmt::is_c32vector(t.value);
    return { index,
             key,
             is_stamp  ? kernel::values{ to_scalar(pmt::tuple_ref(t.value, 0)),
                                        to_scalar(pmt::tuple_ref(t.value, 1)) }
             : is_jump ? to_value(t.value)
                       : to_scalar(t.value),
             t.srcid == AUTOMATIC,
             t };
}

tag_t to_tag(const kernel::stream_tag& t, uint64_t offset)
{
    tag_t result;
    if (t.original.has_value()) {
        result = std::any_cast<tag_t>(t.original);
    } else {
        result.key = pmt::mp(t.key), result.value = t.value.visit(pmt_maker{});
        result.srcid = t.automatic ? AUTOMATIC : pmt::PMT_F;
    }
    result.offset = offset;
    return result;
}

} // namespace gr::fdsic
