#define CATCH_CONFIG_RUNNER  // version 2 compiles its library into this file
#include "tests/unit/support/catch.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
