// A sandbox's directory. Only the broker's user can write to it, and only that user and the peer
// who asked for the sandbox can enter it.
#pragma once

#include <filesystem>

#include "proto/ring.h"
#include "proxy/ipc/counters.h"
#include "proxy/ipc/spec.h"

namespace devgate::ipc {

// These files appear in the sandbox's /run/devgate.
inline constexpr const char* kDenialsName = "denials.jsonl";
constexpr const char* policy_report_name(bool json) { return json ? "policy.json" : "policy.txt"; }

struct SandboxDir {
  std::filesystem::path path;

  std::filesystem::path alive_lock() const { return path / "alive"; }  // the supervisor locks it
  std::filesystem::path record() const { return path / "record"; }
  std::filesystem::path policy_history() const { return path / "policies"; }
  std::filesystem::path worker_socket() const { return path / "revision.sock"; }
  std::filesystem::path trace_socket() const { return path / "trace.sock"; }
  std::filesystem::path counters() const { return path / "counters"; }
  std::filesystem::path control_socket() const { return path / "control.sock"; }
  std::filesystem::path peer_socket() const { return path / "caller.sock"; }
  std::filesystem::path launch_socket() const { return path / "launch.sock"; }
  std::filesystem::path filter() const { return path / "filter.bpf"; }
  std::filesystem::path live_dirs() const { return path / "live-folders"; }  // one a line

  // Links to the host's files that a container gets: programs, and libraries in lib/.
  std::filesystem::path host_files() const { return path / "host-files"; }

  // What the sandbox is shown: its /dev, /sys and /run/devgate.
  std::filesystem::path view() const { return path / "view"; }
  std::filesystem::path proc() const { return view() / "run/proc"; }  // overlays parts of /proc
  std::filesystem::path gate_socket() const { return view() / "run/gate.sock"; }
  std::filesystem::path ring_socket() const { return view() / "run" / ring::kSocketName; }
  std::filesystem::path container_filter() const { return view() / "run/filter.bpf"; }
  std::filesystem::path denials() const { return view() / "run" / kDenialsName; }
  std::filesystem::path policy_report(bool json) const {
    return view() / "run" / policy_report_name(json);
  }
  std::filesystem::path modules() const { return view() / "run/modules"; }  // what lsmod prints
};

inline constexpr std::string_view kLsmodScript = "#!/bin/sh\nexec cat /run/devgate/modules\n";

// The host's nodes that every sandbox gets, and the parts of /sys that ordinary programs read.
inline constexpr std::array kHarmlessNodes{"full", "null", "random", "tty", "urandom", "zero"};
inline constexpr std::array kHarmlessSysfs{"devices/system/cpu", "devices/system/node",
                                           "kernel/mm/hugepages", "kernel/mm/transparent_hugepage"};

inline constexpr const char* kHugePagesDir = "/dev/hugepages";

// Gives nothing unless `path` is on a hugetlbfs.
std::optional<uint64_t> huge_page_size_at(const std::string& path);

// Where the sandbox gets a hugetlbfs of its own, with the size of the host's pages at that path. 0
// stands for the default size.
std::map<std::string, uint64_t> huge_page_mounts(const SandboxDir& dir);

// The view's nodes and links, for a /dev that is not the view's. A link that leads to a node stands
// for that node, and a directory is listed in place of its contents if they are all links.
std::vector<std::string> device_paths(const SandboxDir& dir);

// Connects through the supervisor's socket that this process is allowed to use.
Result<os::UniqueFd> connect_to_supervisor(const SandboxDir& dir);

Result<SandboxRecord> read_record(const SandboxDir& dir);
Counters read_counters(int file);

}  // namespace devgate::ipc
