// Finding AMD GPUs in a made-up /sys, and the topology that their sandbox is shown.
#include "drivers/amd/common/topology.h"

#include <fmt/format.h>

#include "drivers/sysfs/sysfs.h"
#include "proxy/broker/collect_view.h"
#include "proxy/ipc/spec.h"
#include "tests/unit/support/fake_sysfs.h"

namespace devgate::test {
namespace {

constexpr const char* kFirst = "0000:63:00.0";
constexpr const char* kSecond = "0000:83:00.0";
constexpr uint64_t kVram = 68'702'699'520;

constexpr const char* kShare = R"(
[amdgpu]
quota = { vram_bytes = "4 GiB", gtt_bytes = "1 GiB", queues = 3 }
guard.cus = { check = "compute-units", count = 16, reason = "A share." }
guard.low = { check = "priority", max = 2, reason = "A share." }
)";

using Files = std::map<std::string, std::string>;

std::string link_text(int from, int to) {
  return fmt::format("type 2\nnode_from {}\nnode_to {}\nweight {}", from, to, (10 * from) + to);
}

// Nodes 0 and 1 are CPUs, and 2 and 3 are MI210s. The driver came to the second render node first.
class AmdHost : public Host {
 public:
  explicit AmdHost(const std::string& policy = "")
      : Host(policy), loaded_(shipped(policy), "amdgpu") {
    add_node("kfd", "devices/virtual", "kfd", "235:0");
    write("devices/virtual/kfd/kfd/proc/4242/pasid", "32769");
    set("generation_id", "4");
    set("system_properties", "platform_oem 1");
    for (const int cpu : {0, 1}) {
      add_topology_node(cpu, 0, "cpu_cores_count 16\nsimd_count 0\ncaches_count 0",
                        {1 - cpu, cpu + 2}, {});
      set(fmt::format("nodes/{}/mem_banks/0/properties", cpu), "heap_type 0\nsize_in_bytes 999");
    }
    add_gpu(kFirst, 2, 129);
    add_gpu(kSecond, 3, 128);
  }

  void set(const std::string& file, std::string_view text) const {
    write(fs::path(drivers::amd::kTopologyDir) / file, text);
  }

  void replace(const std::string& file, const std::string& from, const std::string& to) const {
    std::string text =
        drivers::Sysfs(root()).text(fs::path(drivers::amd::kTopologyDir) / file).value_or("");
    text.replace(text.find(from), from.size(), to).pop_back();
    set(file, text);
  }

  // As when the device cgroup refuses a read.
  void deny(const std::string& file) const {
    fs::resize_file(root() / drivers::amd::kTopologyDir / file, 0);
  }

  std::vector<drivers::Device> grant(const std::vector<std::string>& specs) const {
    std::vector<drivers::Device> gpus;
    gpus.reserve(specs.size());
    for (const std::string& spec : specs) gpus.push_back(devices(spec).value().at(0));
    return gpus;
  }

  // The topology's files, or else only "error".
  Files show(std::vector<drivers::Device>& gpus) const {
    std::vector<drivers::Device*> granted;
    granted.reserve(gpus.size());
    for (drivers::Device& gpu : gpus) granted.push_back(&gpu);
    const Result<> shown = drivers::show_shares(loaded_.policy(), drivers::Sysfs(root()), granted);
    if (!shown) return {{"error", shown.error().message}};
    Files files;
    for (const drivers::Device& gpu : gpus) {
      for (const drivers::SysfsEntry& entry : gpu.sysfs) {
        CHECK(entry.path.find("/proc/") == std::string::npos);
        if (!entry.path.starts_with(drivers::amd::kTopologyDir)) continue;
        CHECK(files.emplace(entry.path.substr(drivers::amd::kTopologyDir.size() + 1), entry.content)
                  .second);
      }
    }
    return files;
  }

  Files view_of(const std::vector<std::string>& specs) const {
    std::vector<drivers::Device> gpus = grant(specs);
    return show(gpus);
  }

  const policy::Policy& policy() const { return loaded_.policy(); }
  const policy::Profile& profile() const { return loaded_.policy().profile; }

 private:
  void add_topology_node(int node, int gpu_id, const std::string& properties,
                         const std::vector<int>& io_links,
                         const std::vector<int>& p2p_links) const {
    const std::string dir = fmt::format("nodes/{}/", node);
    set(dir + "gpu_id", std::to_string(gpu_id));
    set(dir + "name", gpu_id == 0 ? "" : "aldebaran");
    set(dir + "properties",
        fmt::format("{}\nmem_banks_count 1\nio_links_count {}\np2p_links_count {}", properties,
                    io_links.size(), p2p_links.size()));
    for (const auto& [kind, ends] : {std::pair{"io", io_links}, std::pair{"p2p", p2p_links}}) {
      for (size_t at = 0; at < ends.size(); ++at) {
        set(fmt::format("{}{}_links/{}/properties", dir, kind, at), link_text(node, ends[at]));
      }
    }
  }

  void add_gpu(const std::string& address, int node, int minor) const {
    add_function(address, "1002:740f", "amdgpu");
    for (const auto& [name, number] :
         {std::pair{"card", minor - 128}, std::pair{"renderD", minor}}) {
      const fs::path dir = add_node("drm", function(address), fmt::format("dri/{}{}", name, number),
                                    fmt::format("226:{}", number));
      link(dir / "device", function(address));
      const fs::path by_path = root() / "../dev/dri/by-path";
      fs::create_directories(by_path);
      fs::create_symlink(
          ".." / dir.filename(),
          by_path / fmt::format("pci-{}-{}", address, number == minor ? "render" : "card"));
    }
    for (const auto& [name, text] : Files{{"unique_id", fmt::format("{:016x}", node)},
                                          {"product_name", "Instinct MI210"},
                                          {"vbios_version", "113-D67301"},
                                          {"mem_info_vram_total", std::to_string(kVram)},
                                          {"mem_info_vis_vram_total", "268435456"},
                                          {"mem_info_gtt_total", "99999999999"},
                                          {"mem_info_vram_used", "another tenant's"},
                                          {"gpu_busy_percent", "another tenant's"},
                                          {"gpu_metrics", "another tenant's"},
                                          {"pp_dpm_sclk", "another tenant's"},
                                          {"hwmon/hwmon3/power1_average", "another tenant's"}}) {
      write(function(address) / name, text);
    }
    const fs::path die = function(address) / "ip_discovery/die/0";
    for (const auto& [name, id] : Files{{"GC", "11"}, {"SDMA0", "42"}, {"NBIF", "108"}}) {
      link(die / name, die / id);
      for (const char* file : {"hw_id", "num_instance", "major", "minor", "revision"})
        write(die / id / "0" / file, "9");
    }
    link(die / "elsewhere", "devices/virtual/kfd/kfd/proc");
    add_topology_node(
        node, 1000 * node,
        fmt::format(
            "cpu_cores_count 0\nsimd_count 416\ncaches_count 1\nmax_waves_per_simd 8\n"
            "wave_front_size 64\narray_count 8\nsimd_arrays_per_engine 1\nsimd_per_cu 4\n"
            "gfx_target_version 90010\nlocation_id {}\ndomain 0\ndrm_render_minor {}\n"
            "num_cp_queues 24\ncwsr_size 63508480\nctl_stack_size 36864\n"
            "capability 746037888\ndebug_prop 470\nnum_xcc 1\nunique_id 18446744073709551615",
            std::stoi(address.substr(5, 2), nullptr, 16) << 8, minor),
        {5 - node, node - 2}, {3 - node});
    set(fmt::format("nodes/{}/mem_banks/0/properties", node),
        fmt::format("heap_type 1\nsize_in_bytes {}", kVram));
    set(fmt::format("nodes/{}/caches/0/properties", node), "type 9\nsibling_map 1,0,0");
  }

  Loaded loaded_;
};

uint64_t property(const Files& view, const std::string& dir, const std::string& key) {
  return drivers::amd::PropertyFile::parse(view.at(dir + "/properties")).value().values().at(key);
}

// Each as "FROM>TO weight". The weight tells which of the host's it is.
std::string links(const Files& view, int node, const std::string& kind) {
  const std::string dir = fmt::format("nodes/{}", node);
  std::vector<std::string> found;
  for (uint64_t at = 0; at < property(view, dir, kind + "_count"); ++at) {
    const std::string link = fmt::format("{}/{}/{}", dir, kind, at);
    found.push_back(fmt::format("{}>{} {}", property(view, link, "node_from"),
                                property(view, link, "node_to"), property(view, link, "weight")));
  }
  CHECK(!view.contains(fmt::format("{}/{}/{}/properties", dir, kind, found.size())));
  return fmt::to_string(fmt::join(found, ", "));
}

template <class T = uint64_t>
T of_agent(const drivers::Device& gpu, const char* name) {
  return std::get<T>(gpu.agent.value_or(drivers::AttributeMap()).at(name));
}

TEST_CASE("AMD discovery: a GPU is found with its render node and its topology node", "[amd]") {
  const AmdHost host;
  const std::string second = "0000:83:00.0 amdgpu /dev/kfd=c235:0 /dev/dri/renderD128=c226:128";
  CHECK(host.find("amdgpu") ==
        "0000:63:00.0 amdgpu /dev/kfd=c235:0 /dev/dri/renderD129=c226:129; " + second);
  CHECK(host.find("/dev/dri/renderD128") == second);
  CHECK(!host.devices("/dev/kfd"));
  CHECK(!host.devices("/dev/dri/card0"));

  const drivers::Device gpu = host.grant({kSecond})[0];
  CHECK(gpu.properties.at("gpu_id") == 3000);
  CHECK(gpu.properties.at("vram_bytes") == kVram);
  CHECK(gpu.properties.at("capability") == 746037888);
  CHECK(gpu.properties.at("unique_id") == ~uint64_t{0});
  CHECK(of_agent(gpu, "index") == 1);
  CHECK(of_agent(gpu, "cu_num") == 104);
  CHECK(of_agent(gpu, "pci_location_id") == 0x8300);
}

TEST_CASE("AMD discovery: an unusable GPU comes with the reason", "[amd]") {
  const AmdHost host;
  const std::string node = "/sys/devices/virtual/kfd/kfd/topology/nodes/3";
  const auto after = [&](const std::string& file, const std::string& from, const std::string& to) {
    host.replace("nodes/3/" + file, from, to);
    const std::string reason = host.find(kSecond);
    host.replace("nodes/3/" + file, to, from);
    REQUIRE(host.devices(kSecond));
    return reason.substr(reason.find(' ') + 1);
  };
  CHECK(after("properties", "minor 128", "minor 140") ==
        "the compute driver (KFD) does not list it: no node in "
        "/sys/devices/virtual/kfd/kfd/topology has "
        "/dev/dri/renderD128");
  CHECK(after("properties", "id 33536", "id 25345") ==
        "it is split into 2 partitions, and only whole GPUs are served");
  CHECK(after("properties", "cores_count 0", "cores_count 8").starts_with("it is an APU"));
  CHECK(after("mem_banks/0/properties", "type 1", "type 0").starts_with("it is an APU"));
  host.replace("nodes/3/properties", "version 90010", "version 110000");
  CHECK(after("properties", "num_xcc", "other") == "a GPU from gfx11 on needs Linux 6.5 or later");
  CHECK(after("properties", "per_cu 4", "per_cu 0") ==
        node + ": simd_per_cu is 0; expected 1 to 65535");
  for (const char* line : {"simd_count", "simd_count -4", "simd_count 416 x", " 416",
                           "simd_count 18446744073709551616"}) {
    CHECK(after("properties", "\nsimd_count 416\n", fmt::format("\n{}\n", line)) ==
          node + "/properties: line 2: expected KEY NUMBER");
  }
  CHECK(after("properties", "debug_prop 470", "domain 470") ==
        node + "/properties: line 17: its key comes twice");
  CHECK(after("gpu_id", "3000", "0x30") == node + "/gpu_id: expected a number");
  CHECK(after("properties", "banks_count 1", "banks_count 99999999999") ==
        node + "/mem_banks/1/properties: it cannot be opened");

  const AmdHost choosy("[amdgpu.guard.new]\ncheck = 'gpus'\nnames = ['gfx942']\nreason = 'FP8.'");
  CHECK(choosy.inventory().at(0) ==
        "0000:63:00.0 amdgpu: rule 'new' does not select a gfx90a: FP8.");
}

TEST_CASE("AMD topology: only the granted GPU is shown and nothing has a gap", "[amd]") {
  const AmdHost host;
  SECTION("when the other can be read") { CHECK(host.devices(kFirst)); }
  SECTION("when the device cgroup denies the other") {
    for (const char* file : {"2/gpu_id", "2/properties", "0/io_links/1/properties"}) {
      host.deny(std::string("nodes/") + file);
    }
    CHECK(!host.devices(kFirst));
  }
  const Files view = host.view_of({kSecond});
  CHECK(view.at("generation_id") == "4\n");
  CHECK(view.at("nodes/1/gpu_id") == "0\n");
  CHECK(view.at("nodes/2/gpu_id") == "3000\n");
  CHECK(view.at("nodes/2/caches/0/properties") == "type 9\nsibling_map 1,0,0\n");
  CHECK(view.lower_bound("nodes/3")->first == "system_properties");
  CHECK(links(view, 0, "io_links") == "0>1 1");
  CHECK(links(view, 1, "io_links") == "1>0 10, 1>2 13");
  CHECK(links(view, 2, "io_links") == "2>1 31");
  CHECK(links(view, 2, "p2p_links") == "2>0 30");
}

TEST_CASE("AMD topology: granted GPUs keep the host's order and their links", "[amd]") {
  const AmdHost host;
  std::vector<drivers::Device> gpus = host.grant({kSecond, kFirst});
  const Files view = host.show(gpus);
  CHECK(view.at("nodes/2/gpu_id") == "2000\n");
  CHECK(links(view, 3, "io_links") == "3>2 32, 3>1 31");
  CHECK(of_agent(gpus[0], "index") == 1);
  CHECK(of_agent(gpus[1], "index") == 0);
}

TEST_CASE("AMD topology: it and the agent describe the share", "[amd]") {
  const AmdHost host(kShare);
  host.replace("nodes/3/properties", "banks_count 1", "banks_count 2");
  host.set("nodes/3/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 268435456");
  host.set("nodes/3/mem_banks/1/properties", "heap_type 2\nsize_in_bytes 17179869184");
  std::vector<drivers::Device> gpus = host.grant({kSecond});
  const Files view = host.show(gpus);
  // Of the capabilities, the doorbell type, ECC, RAS events and the revision are left.
  CHECK(view.at("nodes/2/properties") ==
        "cpu_cores_count 0\nsimd_count 64\ncaches_count 1\nmax_waves_per_simd 8\n"
        "wave_front_size 64\narray_count 8\nsimd_arrays_per_engine 1\nsimd_per_cu 4\n"
        "gfx_target_version 90010\nlocation_id 33536\ndomain 0\ndrm_render_minor 128\n"
        "num_cp_queues 3\ncwsr_size 63508480\nctl_stack_size 36864\ncapability 74457088\n"
        "debug_prop 0\nnum_xcc 1\nunique_id 18446744073709551615\n"
        "mem_banks_count 2\nio_links_count 1\np2p_links_count 1\n");
  CHECK(property(view, "nodes/2/mem_banks/0", "size_in_bytes") == uint64_t{256} << 20);
  CHECK(property(view, "nodes/2/mem_banks/1", "size_in_bytes") == uint64_t{3840} << 20);
  CHECK(property(view, "nodes/0/mem_banks/0", "size_in_bytes") == 999);

  CHECK(std::vector<uint64_t>{
            of_agent(gpus[0], "index"), of_agent(gpus[0], "cu_num"),
            of_agent(gpus[0], "compute_units_per_sh"), of_agent(gpus[0], "vram_bytes") >> 30,
            of_agent(gpus[0], "gtt_bytes") >> 30, of_agent(gpus[0], "queues"),
            of_agent(gpus[0], "max_priority")} == std::vector<uint64_t>{0, 16, 2, 4, 1, 3, 2});
  CHECK(gpus[0].properties.at("simd_count") == 416);
}

TEST_CASE("AMD topology: it promises no feature that is refused", "[amd]") {
  const AmdHost host;
  host.replace("nodes/3/properties", "capability 746037888",
               "capability 4294967295\ncapability2 3\nnum_gws 64");
  const Files view = host.view_of({kSecond});
  for (const char* key : {"capability2", "debug_prop", "num_gws"})
    CHECK(property(view, "nodes/2", key) == 0);
  // In kfd_sysfs.h's order: ATS, watch points, four debugger bits, SVM, and three newer bits.
  CHECK(property(view, "nodes/2", "capability") ==
        (0xffff'ffffU & ~(0x2U | 0xf80U | 0x7'8000U | 0x800'0000U | 0xe000'0000U)));
}

// All that a sandbox with this GPU sees, with its PCI directory as GPU and its address as ADDRESS.
Files whole_view(const AmdHost& host, drivers::Device gpu) {
  std::vector gpus{std::move(gpu)};
  REQUIRE(!host.show(gpus).contains("error"));
  const drivers::View view =
      broker::collect_view(gpus, std::array{&host.policy()}, host.root()).value();
  const std::string& address = gpus[0].pci_address;
  const drivers::View::Entry* on_bus = view.find("bus/pci/devices/" + address);
  REQUIRE(on_bus != nullptr);
  const auto generic = [&](std::string text) {
    for (const auto& [from, to] :
         {std::pair{on_bus->content, "GPU"}, std::pair{address, "ADDRESS"}}) {
      if (const size_t at = text.find(from); at != std::string::npos)
        text.replace(at, from.size(), to);
    }
    return text;
  };
  Files entries;
  for (const auto& [path, entry] : view.entries()) entries[generic(path)] = generic(entry.content);
  return entries;
}

TEST_CASE("AMD view: a GPU has its card and its share and nothing of others", "[amd]") {
  const AmdHost host(kShare + fmt::format("lease.seats = {}", GENERATE(1, 2)));
  const Files view = whole_view(host, host.grant({kFirst})[0]);
  for (const auto& [path, content] :
       Files{{"/sys/class/drm/card1", "GPU/drm/card1"},
             {"/sys/dev/char/226:1", "GPU/drm/card1"},
             {"GPU/drm/card1/device", "GPU"},
             {"/dev/dri/card1", ""},
             {"/dev/dri/by-path/pci-ADDRESS-card", "/dev/dri/card1"},
             {"/dev/dri/by-path/pci-ADDRESS-render", "/dev/dri/renderD129"},
             {"GPU/product_name", "Instinct MI210\n"},
             {"GPU/unique_id", "0000000000000002\n"},
             {"GPU/mem_info_vram_total", "4294967296\n"},
             {"GPU/mem_info_vram_used", "0\n"},
             {"GPU/mem_info_vis_vram_total", "268435456\n"},
             {"GPU/mem_info_gtt_total", "1073741824\n"},
             {"GPU/ip_discovery/die/0/GC", "GPU/ip_discovery/die/0/11"},
             {"GPU/ip_discovery/die/0/11/0/major", "9\n"}}) {
    CAPTURE(path);
    CHECK(view.at(path) == content);
  }
  std::string all;
  for (const auto& [path, content] : view) all += fmt::format("{} {}\n", path, content);
  for (const char* foreign :
       {kSecond, "card0", "renderD128", "another tenant", "elsewhere", "4242"}) {
    CAPTURE(foreign);
    CHECK(all.find(foreign) == std::string::npos);
  }
}

TEST_CASE("AMD view: hardware has the driver's files that the model has", "[amd]") {
  const AmdHost host(fmt::format("amdgpu.lease.seats = {}", GENERATE(1, 2)));
  const auto names_of = [&](drivers::Device gpu) {
    std::set<std::string> names;
    for (const auto& [path, content] : whole_view(host, std::move(gpu))) {
      for (const char* part : {"card", "dri/", "ip_discovery", "mem_info", "unique_id", "product",
                               "vbios", "gpu_", "pp_dpm"}) {
        if (path.find(part) != std::string::npos && path.find("topology") == std::string::npos)
          names.insert(path);
      }
    }
    return names;
  };
  const auto of_model =
      names_of(drivers::describe_model(*drivers::find_model("sim:mi210"), host.profile(), {}));
  CHECK(of_model.size() > 30);
  CHECK(names_of(host.grant({kSecond})[0]) == of_model);
}

TEST_CASE("AMD discovery: the GPUs of cloud machines are matched", "[amd]") {
  const AmdHost host;
  host.write(host.function(kSecond) / "device",
             GENERATE("0x74b5", "0x74b9", "0x74bd", "0x74a2", "0x74a9"));
  CHECK(host.find(kSecond).starts_with("0000:83:00.0 amdgpu /dev/kfd"));
}

TEST_CASE("AMD topology: of an APU beside the granted GPU only the CPUs are shown", "[amd]") {
  const AmdHost host;
  host.set("nodes/0/gpu_id", "77");
  host.replace("nodes/0/properties", "simd_count 0\ncaches_count 0",
               "simd_count 44\ncaches_count 9\ndrm_render_minor 130");
  const Files view = host.view_of({kSecond});
  CHECK(view.at("nodes/0/gpu_id") == "0\n");
  CHECK(view.at("nodes/0/properties") ==
        "cpu_cores_count 16\nsimd_count 0\ncaches_count 0\ndrm_render_minor 0\n"
        "mem_banks_count 1\nio_links_count 1\np2p_links_count 0\n");
}

TEST_CASE("AMD topology: a fault that is found only at the start is an error too", "[amd]") {
  const AmdHost host;
  const std::string root = "/sys/devices/virtual/kfd/kfd/topology";
  std::vector<drivers::Device> gpus = host.grant({kSecond});
  host.set("nodes/1/io_links/1/properties", "node_to three");
  CHECK(host.show(gpus).at("error") ==
        root + "/nodes/1/io_links/1/properties: line 1: expected KEY NUMBER");
  host.set("nodes/3/gpu_id", "3001");
  CHECK(host.show(gpus).at("error") == root + ": a granted GPU has left it");
}

TEST_CASE("AMD topology: an offered model keeps its place in its host", "[amd]") {
  const AmdHost host;
  const drivers::Model* model = drivers::find_model("sim:mi210");
  REQUIRE(model != nullptr);
  std::vector<drivers::Device> gpus;
  for (const char* name : {"sim:mi210#3", "sim:mi210#1"}) {
    gpus.push_back(drivers::describe_model(*model, host.profile(), gpus, name));
  }
  CHECK(gpus[0].nodes.back().path == "/dev/dri/renderD131");
  CHECK(of_agent(gpus[0], "index") == 3);
  const Files view = host.show(gpus);
  CHECK(of_agent(gpus[0], "index") == 1);
  CHECK(property(view, "nodes/1", "drm_render_minor") == 129);
  CHECK(property(view, "nodes/2", "drm_render_minor") == 131);
  CHECK(links(view, 1, "io_links") == "1>0 20, 1>2 15");
  CHECK(gpus[1].pci_address == "ffff:01:00.0");
  CHECK(property(view, "nodes/1", "domain") == 0xffff);
  CHECK(property(view, "nodes/1", "location_id") == 0x100);
}

TEST_CASE("AMD discovery: a sandbox's record keeps what the guard needs", "[amd]") {
  ipc::SandboxRecord record{.id = "a", .devices = AmdHost().grant({kSecond})};
  record.devices[0].seat = 2;
  record.devices[0].faults.older_driver = true;
  record.devices.emplace_back();
  const std::vector<drivers::Device> decoded =
      ipc::decode_record(ipc::encode(record)).value().devices;
  CHECK(decoded[0].properties == record.devices[0].properties);
  CHECK(decoded[0].seat == 2);
  CHECK(decoded[0].faults.older_driver);
  CHECK(of_agent<std::string>(decoded[0], "name") == "gfx90a");
  CHECK(!decoded[1].agent);

  // CBOR from before there were GPUs.
  const auto older = ipc::decode_record(
      "\xa2\x62id\x61z\x67"
      "devices\x81\xa1\x66"
      "faults\xa2\x6breset_fails\xf5\x72reset_milliseconds\x05");
  REQUIRE(older);
  CHECK(older->devices.at(0).faults.reset_milliseconds == 5);
  CHECK(!older->devices.at(0).agent);
}

}  // namespace
}  // namespace devgate::test
