// CLI11's errors quote the command line, so they must be made printable too.
#pragma once

#include <CLI/CLI.hpp>

#include "policy/base/text.h"

namespace devgate::common {

inline void escape_parse_errors(CLI::App& app) {
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return printable(error.what()) + "\nRun with --help for more information.\n";
  });
}

}  // namespace devgate::common
