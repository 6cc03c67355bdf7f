#include "proxy/jail/cgroups.h"

#include <fmt/core.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::jail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRoot = "/sys/fs/cgroup";
constexpr std::string_view kDelegated = "/sys/fs/cgroup/system.slice/devgate-sandboxes.service";

// The systemd unit makes this cgroup once the delegated tree is ready for use.
fs::path helpers_cgroup() { return fs::path(kDelegated) / "helpers/cgroup.procs"; }

bool writable(const fs::path& path) { return ::access(path.c_str(), W_OK) == 0; }

// Workers go below our own cgroup, so that its limits hold too. In a container, ours is the mount.
fs::path own_v1_cgroup(const std::string& controller) {
  fs::path mount = fs::path(kRoot) / controller;
  const std::string all = os::read_file(AT_FDCWD, "/proc/self/cgroup").value_or("");
  const std::string heading = ":" + controller + ":/";
  const size_t at = all.find(heading);
  if (at == std::string::npos) return mount;
  const size_t start = at + heading.size();
  const fs::path own = mount / all.substr(start, all.find('\n', start) - start);
  return writable(own / "tasks") ? own : mount;
}

std::vector<drivers::DeviceNode> real_nodes(std::span<const drivers::Device> devices) {
  std::vector<drivers::DeviceNode> nodes;
  for (const drivers::Device& device : devices) {
    if (device.model.empty()) nodes.insert(nodes.end(), device.nodes.begin(), device.nodes.end());
  }
  return nodes;
}

// The unified hierarchy's device controller is a BPF program: 1 allows.
std::vector<bpf_insn> device_program(std::span<const drivers::DeviceNode> nodes) {
  constexpr uint8_t kLoad = BPF_LDX | BPF_MEM | BPF_W;
  constexpr uint8_t kSkipUnless = BPF_JMP | BPF_JNE | BPF_K;
  constexpr uint8_t kSet = BPF_ALU64 | BPF_MOV | BPF_K;
  constexpr bpf_insn kReturn{BPF_JMP | BPF_EXIT, 0, 0, 0, 0};
  std::vector<bpf_insn> program{
      {kLoad, BPF_REG_2, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, access_type), 0},
      {BPF_ALU | BPF_AND | BPF_K, BPF_REG_2, 0, 0, 0xffff},
      {kLoad, BPF_REG_3, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, major), 0},
      {kLoad, BPF_REG_4, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, minor), 0}};
  for (const drivers::DeviceNode& node : nodes) {
    program.insert(program.end(), {{kSkipUnless, BPF_REG_2, 0, 4,
                                    node.block ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR},
                                   {kSkipUnless, BPF_REG_3, 0, 3, low_int(node.major_number)},
                                   {kSkipUnless, BPF_REG_4, 0, 2, low_int(node.minor_number)},
                                   {kSet, BPF_REG_0, 0, 0, 1},
                                   kReturn});
  }
  program.insert(program.end(), {{kSet, BPF_REG_0, 0, 0, 0}, kReturn});
  return program;
}

SysResult<> attach_device_program(const fs::path& cgroup,
                                  std::span<const drivers::DeviceNode> nodes) {
  const std::vector<bpf_insn> program = device_program(nodes);
  bpf_attr attributes;
  std::ranges::fill(bytes_of(attributes), std::byte{0});
  attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  attributes.insns = address_of(program.data());
  attributes.insn_cnt = low_word(program.size());
  attributes.license = address_of("");
  const os::UniqueFd loaded =
      TRY(os::sys_fd(::syscall(SYS_bpf, BPF_PROG_LOAD, &attributes, sizeof(attributes))));
  const os::UniqueFd dir = TRY(os::open_file(cgroup, O_RDONLY | O_DIRECTORY));
  std::ranges::fill(bytes_of(attributes), std::byte{0});
  attributes.target_fd = static_cast<uint32_t>(dir.get());
  attributes.attach_bpf_fd = static_cast<uint32_t>(loaded.get());
  attributes.attach_type = BPF_CGROUP_DEVICE;
  attributes.attach_flags = BPF_F_ALLOW_MULTI;
  TRY(sys(::syscall(SYS_bpf, BPF_PROG_ATTACH, &attributes, sizeof(attributes))));
  return {};
}

Result<> set(const fs::path& file, std::string_view value) {
  return explain(os::write_file(file, value), file.native());
}

Result<> limit_v2(const fs::path& cgroup, std::span<const drivers::DeviceNode> nodes,
                  uint64_t memory_limit) {
  TRY(explain(attach_device_program(cgroup, nodes), "limiting the devices of " + cgroup.native()));
  // These writes fail if the memory controller is not ours to use. memory.max is then absent.
  const fs::path parent = cgroup.parent_path();
  if (parent != kDelegated)
    std::ignore = set(fs::path(kRoot) / "cgroup.subtree_control", "+memory");
  std::ignore = set(parent / "cgroup.subtree_control", "+memory");
  if (!writable(cgroup / "memory.max")) return {};
  if (writable(cgroup / "memory.swap.max")) TRY(set(cgroup / "memory.swap.max", "0"));
  return set(cgroup / "memory.max", std::to_string(memory_limit));
}

Result<> limit_v1(const fs::path& cgroup, std::span<const drivers::DeviceNode> nodes,
                  uint64_t memory_limit) {
  if (!writable(cgroup / "devices.deny")) {
    return set(cgroup / "memory.limit_in_bytes", std::to_string(memory_limit));
  }
  TRY(set(cgroup / "devices.deny", "a"));
  for (const drivers::DeviceNode& node : nodes) {
    TRY(set(cgroup / "devices.allow", fmt::format("{} {}:{} rwm", node.block ? 'b' : 'c',
                                                  node.major_number, node.minor_number)));
  }
  return {};
}

}  // namespace

std::vector<std::string> plan_cgroups(const std::string& sandbox) {
  if (::geteuid() != 0) return {};
  if (writable(helpers_cgroup())) return {fs::path(kDelegated) / sandbox / "cgroup.procs"};
  const fs::path root(kRoot);
  // The new cgroup is not below ours, as a cgroup that holds processes cannot delegate controllers.
  if (writable(root / "cgroup.subtree_control"))
    return {root / "devgate" / sandbox / "cgroup.procs"};
  std::vector<std::string> cgroups;
  for (const char* controller : {"devices", "memory"}) {
    const fs::path own = own_v1_cgroup(controller);
    if (writable(own / "tasks")) cgroups.push_back(own / ("devgate-" + sandbox) / "tasks");
  }
  return cgroups;
}

Result<> make_cgroups(std::span<const std::string> cgroups,
                      std::span<const drivers::Device> devices, uint64_t memory_limit) {
  const std::vector<drivers::DeviceNode> nodes = real_nodes(devices);
  for (const fs::path joined_by : cgroups) {
    const fs::path cgroup = joined_by.parent_path();
    TRY(explain(os::make_dirs(cgroup, 0755), cgroup.native()));
    TRY((joined_by.filename() == "tasks" ? limit_v1 : limit_v2)(cgroup, nodes, memory_limit));
  }
  return {};
}

void join_helpers_cgroup() { std::ignore = os::write_file(helpers_cgroup(), "0"); }

bool remove_cgroups(std::span<const std::string> cgroups) {
  bool all = true;
  for (const fs::path joined_by : cgroups) {
    if (::rmdir(joined_by.parent_path().c_str()) != 0 && errno != ENOENT) all = false;
  }
  return all;
}

}  // namespace devgate::jail
