// CLI11's errors quote the command line, so they must be made printable too.
#pragma once

#include <CLI/CLI.hpp>

#include "policy/text.h"

namespace devgate {

inline void escape_parse_errors(CLI::App& app) {
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return inert(error.what()) + "\nRun with --help for more information.\n";
  });
}

}  // namespace devgate
