// devgate-compile: the one place outside a jailed worker where a tenant's policy is parsed.
#pragma once

namespace devgate::compiler {

// Confines this process, does the one job that it was started with, and exits.
[[noreturn]] void serve();

}  // namespace devgate::compiler
