// Text for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace devgate {

// Returns one line of printable ASCII, so that untrusted text cannot control a terminal. Any other
// byte is shown as \xNN.
std::string printable(std::string_view text);

using Row = std::vector<std::string>;

// Aligns the rows in columns, and makes each cell printable. An empty cell is shown as a dash.
std::string format_table(const std::vector<Row>& rows);

std::string format_bytes(uint64_t bytes);  // such as "1.5 GiB"

}  // namespace devgate
