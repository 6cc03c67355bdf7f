// A sandbox's folder, which only the broker's user can enter.
#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <vector>

#include "proto/ring.h"
#include "proxy/gate/counters.h"
#include "proxy/worker/spec.h"

namespace devgate {

struct SandboxFolder {
  std::filesystem::path path;

  std::filesystem::path alive_lock() const { return path / "alive"; }  // held by the escort
  std::filesystem::path record() const { return path / "record"; }
  std::filesystem::path counters() const { return path / "counters"; }
  std::filesystem::path control_socket() const { return path / "control.sock"; }
  std::filesystem::path filter() const { return path / "filter.bpf"; }
  std::filesystem::path live_folders() const { return path / "live-folders"; }  // one a line

  // What the sandbox is shown: its /dev, /sys and /run/devgate.
  std::filesystem::path view() const { return path / "view"; }
  std::filesystem::path gate_socket() const { return view() / "run/gate.sock"; }
  std::filesystem::path ring_socket() const { return view() / "run" / ring::kSocketName; }
  std::filesystem::path modules() const { return view() / "run/modules"; }  // what lsmod prints
};

// The host's nodes that every sandbox gets, and the parts of /sys that ordinary programs read.
inline constexpr std::array kHarmlessNodes{"full", "null", "random", "tty", "urandom", "zero"};
inline constexpr std::array kHarmlessSysfs{"devices/system/cpu", "devices/system/node",
                                           "kernel/mm/transparent_hugepage"};

Result<std::vector<StandInNode>> build_view(const SandboxFolder& folder,
                                            std::span<const Device> devices);

// As loaded, whether they are built into the kernel, or models.
SysResult<> show_modules(const SandboxFolder& folder, const std::set<std::string>& modules);

Counters read_counters(int file);

}  // namespace devgate
