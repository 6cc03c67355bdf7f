// Text for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace devgate {

// One line of printable ASCII, so that others' text does nothing to a terminal. Any other byte
// shows as \xNN.
std::string inert(std::string_view text);

using Row = std::vector<std::string>;

// In aligned columns, and inert. An empty cell shows as a dash.
std::string format_table(const std::vector<Row>& rows);

std::string in_units(uint64_t bytes);  // such as "1.5 GiB"

}  // namespace devgate
