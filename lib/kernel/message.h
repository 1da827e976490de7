// Windows, filters, triggers and status, as docs/blocks.md describes them. The blocks
// turn them into PMTs, and the Python bindings into dicts.
#pragma once

#include "kernel/simd.h"
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <variant>

namespace gr::fdsic::kernel {

struct value;
using values = std::vector<value>;
using fields = std::map<std::string, value>;
using any_value = std::variant<std::monostate,
                               bool,
                               int64_t,
                               double,
                               std::complex<double>,
                               std::string,
                               std::vector<sample>,
                               std::vector<int32_t>,
                               std::vector<double>,
                               values,
                               fields>;

struct value : any_value {
    using any_value::any_value;

    template <typename T>
    const T* as() const
    {
        return std::get_if<T>(static_cast<const any_value*>(this));
    }
    template <typename Visitor>
    auto visit(Visitor visitor) const
    {
        return std::visit(visitor, static_cast<const any_value&>(*this));
    }
    // Python sends a whole number as an integer, whatever it stands for.
    std::optional<double> real() const
    {
        return as<int64_t>()  ? std::optional<double>(*as<int64_t>())
               : as<double>() ? std::optional(*as<double>())
                              : std::nullopt;
    }
};

template <typename T>
value nullable(const std::optional<T>& item)
{
    return item ? value(*item) : value();
}

// These throw std::invalid_argument for a field that is missing, or of another type.
template <typename T>
const T& field(const fields& message, const std::string& name)
{
    if (!message.count(name))
        throw std::invalid_argument("it has no field " + name);
    if (const T* found = message.at(name).as<T>())
        return *found;
    throw std::invalid_argument("its field " + name + " has the wrong type");
}

template <typename T>
T field_or(const fields& message, const std::string& name, T otherwise)
{
    return message.count(name) ? field<T>(message, name) : otherwise;
}

// T is double or std::complex<double>.
template <typename T = double>
T number(const fields& message, const std::string& name)
{
    const auto real = message.count(name) ? message.at(name).real() : std::nullopt;
    return real ? *real : field<T>(message, name);
}

// The receivers take window ids in turn, so that an id says whose window it is.
struct window_ids {
    int receivers;

    int64_t of(int receiver, int64_t count) const { return count * receivers + receiver; }
    int receiver(int64_t id) const { return std::abs(id % receivers); }
    int64_t count(int64_t id) const { return id / receivers; }
};

} // namespace gr::fdsic::kernel
