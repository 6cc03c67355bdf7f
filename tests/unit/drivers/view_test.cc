#include <sys/stat.h>

#include "drivers/sysfs/mirror.h"
#include "proxy/broker/collect_view.h"
#include "proxy/os/files.h"
#include "tests/unit/support/fake_sysfs.h"

namespace devgate::test {
namespace {

using Catch::Matchers::Contains;

constexpr std::string_view kAbsent = "(absent)";
constexpr std::string_view kWithheld = "(withheld)";

// Each entry of a view as text.
class Shown {
 public:
  Shown(const Host& host, std::string_view spec) : entries_(host.view(spec).value().entries()) {}

  std::string operator[](const fs::path& path) const {
    using Type = drivers::View::Type;
    const auto found = entries_.find("/sys" / path);
    if (found == entries_.end()) return std::string(kAbsent);
    const drivers::View::Entry& entry = found->second;
    if (entry.type == Type::kLink) return "-> " + entry.content;
    if (entry.type == Type::kNode) return drivers::number_path(entry.node);
    if (entry.type == Type::kFile)
      return entry.mode & S_IROTH ? entry.content : std::string(kWithheld);
    return entry.type == Type::kDir ? "(directory)" : "(live)";
  }

  std::string all() const {
    std::string text;
    for (const auto& [path, entry] : entries_) text += path + " " + entry.content + "\n";
    return text;
  }

 private:
  drivers::View::Entries entries_;
};

policy::Sources with_profile(std::string_view device_class, std::string_view node,
                             std::string_view more = "", const std::string& policy = "") {
  policy::Sources sources = shipped();
  sources.profiles.push_back(
      {"own",
       fmt::format("version = 1\nname = 'own'\nsummary = 'A device'\nmatch.class = '{}'\n"
                   "node.it = {{ path = '{}', descriptor = 'it' }}\ndescriptor.it = {{}}\n{}",
                   device_class, node, more)});
  sources.policies.push_back({"own", "version = 1\n" + policy});
  return sources;
}

TEST_CASE("View: a virtual function has its bridges and driver, and no sibling", "[view]") {
  Host host;
  const fs::path bridge = "devices/pci0000:40/0000:40:01.0";
  host.put_behind("0000:40:01.0", bridge.parent_path());
  host.add_function("0000:40:01.0", "8086:2030", "pcieport", "0x060400");
  host.write(bridge / "aer_dev_correctable", "of every device below");
  host.write(bridge / "pci_bus/0000:42/cpuaffinity", "ff");
  host.link(bridge / "pci_bus/0000:42/subsystem", "class/pci_bus");
  for (const char* address : {"0000:42:00.0", "0000:42:00.1", "0000:42:00.2"})
    host.put_behind(address, bridge);
  host.add_vfio("0000:42:00.0", "1ae0:006e", 7);
  const fs::path parent = host.function("0000:42:00.0");
  for (const int number : {0, 1}) {
    const std::string address = fmt::format("0000:42:00.{}", number + 1);
    host.add_vfio(address, "1ae0:006f", 8 + number);
    host.link(host.function(address) / "physfn", parent);
    host.link(parent / fmt::format("virtfn{}", number), host.function(address));
  }
  CHECK(host.inventory().at(0) ==
        "0000:42:00.0 tpu-v6e: it has virtual functions enabled, and controls them; lease one of "
        "those");

  const fs::path own = host.function("0000:42:00.2");
  const Shown view(host, "42:00.2");
  for (const char* link :
       {"bus/pci/devices", "bus/pci/drivers/vfio-pci", "kernel/iommu_groups/9/devices"})
    CHECK(view[fs::path(link) / "0000:42:00.2"] == "-> /sys/" + own.native());
  CHECK(view[own / "physfn"] == "-> /sys/" + parent.native());
  CHECK(view[parent / "virtfn1"] == "-> /sys/" + own.native());
  CHECK(view[parent / "device"] == "0x006e\n");
  CHECK(view["bus/pci/devices/0000:42:00.0"] == kAbsent);
  CHECK(view[bridge / "class"] == "0x060400\n");
  CHECK(view[bridge / "aer_dev_correctable"] == kAbsent);
  CHECK(view["class/pci_bus/0000:42"] == "-> /sys/" + bridge.native() + "/pci_bus/0000:42");
  CHECK_THAT(view.all(), !Contains("42:00.1") && !Contains("virtfn0") && !Contains("vfio/8"));
}

TEST_CASE("View: what is private, slow or soon stale is not read", "[view]") {
  const Host host;
  host.add_tpu("0000:00:04.0", "1ae0:005e", 0);
  const fs::path own = host.function("0000:00:04.0");
  const std::array withheld{
      "resource0",        "vpd", "rom", "loop/backing_file", "hwmon/hwmon3/temp1_input",
      "hwmon/hwmon3/pwm1"};
  for (const char* name : withheld) host.write(own / name, "secret");
  fs::permissions(host.root() / own / "resource0", fs::perms(0600));
  host.write(own / "config", std::string(64, 'h') + "secret");
  host.write(own / "hwmon/hwmon3/temp1_max", "90000");
  host.write(own / "hwmon/hwmon3/pwm1_max", "255");
  host.write(own / "i2c-4/name", "secret");
  host.link(own / "i2c-4/subsystem", "bus/i2c");
  host.write("module/accel/sections/.text", "secret");
  host.write("module/accel/parameters/depth", "4");

  const Shown view(host, "/dev/accel0");
  for (const char* name : withheld) CHECK(view[own / name] == kWithheld);
  CHECK(view[own / "config"] == std::string(64, 'h'));
  CHECK(view[own / "hwmon/hwmon3/temp1_max"] == "90000\n");
  CHECK(view[own / "hwmon/hwmon3/pwm1_max"] == "255\n");
  CHECK(view["module/accel/parameters/depth"] == "4\n");
  CHECK_THAT(view.all(), !Contains("secret"));
}

TEST_CASE("View: a binary attribute of the real sysfs is withheld", "[view]") {
  std::map<std::string, bool> withheld;
  for (const auto& entry : drivers::Sysfs("/sys").entries("kernel")) {
    if ((entry.mode & S_IROTH) != 0)
      withheld[entry.name] = drivers::is_withheld("kernel" / fs::path(entry.name), entry, false);
  }
  CHECK(withheld.at("notes"));
  CHECK_FALSE(withheld.at("uevent_seqnum"));
}

TEST_CASE("View: the attributes are read with no capability", "[view]") {
  const Host host;
  host.add_tpu("0000:00:04.0", "1ae0:005e", 0);
  const fs::path dir = host.function("0000:00:04.0") / "closed";
  host.write(dir / "name", "secret");
  fs::permissions(host.root() / dir, fs::perms(0604));  // Only a capability lets anyone in.
  CHECK_THAT(Shown(host, "/dev/accel0").all(), !Contains("secret"));
  fs::permissions(host.root() / dir, fs::perms(0755));
  CHECK(Shown(host, "/dev/accel0")[dir / "name"] == "secret\n");
}

TEST_CASE("View: an attribute that blocks is named, and a placeholder is never read", "[view]") {
  using std::chrono::milliseconds;
  const auto view_with = [](std::string_view lists, milliseconds limit) {
    const Host host(with_profile("rtc", "/dev/rtc{n}", lists));
    const fs::path slow =
        host.root() / host.add_node("rtc", "devices/virtual", "rtc0", "250:0") / "slow";
    REQUIRE(::mkfifo(slow.c_str(), 0644) == 0);
    const os::UniqueFd writer =
        os::open_file(slow, O_RDWR).value();  // Reads block until it closes.
    return host.view("/dev/rtc0", limit);
  };
  // On a busy host, a short limit may end before the reader has come to that attribute.
  constexpr milliseconds kLongest(20'000);
  std::string message;
  for (milliseconds limit(100); limit < kLongest && message.find("/slow;") == std::string::npos;
       limit *= 2) {
    const auto view = view_with("", limit);
    REQUIRE_FALSE(view.has_value());
    message = view.error().message;
  }
  CHECK_THAT(message, Contains("rtc0/slow; if the device is well"));
  CHECK(view_with("sysfs.placeholders = ['slow']", kLongest).value().find("class/rtc/rtc0") !=
        nullptr);
}

TEST_CASE("View: a device with seats shows what it is, and not how it is used", "[view]") {
  for (const int seats : {1, 2}) {
    const Host host;
    host.add_tpu("0000:00:04.0", "1ae0:005e", 0);
    const fs::path own = host.function("0000:00:04.0");
    host.write(own / "busy_percent", "the neighbour's");
    host.write(own / "accel/accel0/device_owner", "the neighbour's");
    host.write("../proc/driver/accel/0/pids", "the neighbour's");
    policy::Policy policy = Loaded(shipped(), "tpu-v4").policy();
    policy.lease.seats = static_cast<uint32_t>(seats);
    const std::array<const policy::Policy*, 1> policies{&policy};
    const auto view =
        broker::collect_view(host.devices("/dev/accel0").value(), policies, host.root());
    CHECK(view.value().find(own / "vendor") != nullptr);
    CHECK(view.value().find(own / "accel/accel0/dev") != nullptr);
    for (const fs::path& path : {own / "busy_percent", own / "accel/accel0/device_owner",
                                 fs::path("/proc/driver/accel/0/pids")})
      CHECK((view.value().find(path) != nullptr) == (seats == 1));
  }
}

TEST_CASE("View: a node has its siblings and udev's links, but no other device's", "[view]") {
  const Host host(with_profile("drm", "/dev/dri/renderD{n}"));
  const fs::path parent = "devices/platform/vgem";
  host.write(parent / "uevent", "MODALIAS=platform:vgem");
  host.write(parent / "load", "secret");
  host.link(parent / "subsystem", "bus/platform");
  host.write("module/vgem/initstate", "live");
  host.write("module/fences/initstate", "live");
  host.write("module/other/initstate", "secret");
  host.write("../proc/modules", "other 1 0 - Live\nvgem 1 0 - Live\nfences 1 2 other,vgem, Live");
  const fs::path render = host.add_node("drm", parent, "dri/renderD128", "226:128");
  const fs::path card = host.add_node("drm", parent, "dri/card0", "226:0");
  for (const fs::path& node : {render, card}) host.link(node / "device", parent);
  host.write(card / "clients", "secret");
  host.add_node("drm", "devices/platform/secret", "dri/renderD129", "226:129");
  const fs::path dev = host.root() / "../dev";
  for (const auto& [link, target] : {std::pair{"dri/by-path/vgem-render", "../renderD128"},
                                     {"dri/by-path/secret-render", "../renderD129"},
                                     {"shm/secret", "../dri/renderD128"}}) {
    fs::create_directories((dev / link).parent_path());
    fs::create_symlink(target, dev / link);
  }
  fs::permissions(dev / "shm", fs::perms(01777));

  const Shown view(host, "/dev/dri/renderD128");
  CHECK(view[parent / "subsystem"] == "-> /sys/bus/platform");
  CHECK(view["class/drm/card0"] == "-> /sys/" + card.native());
  CHECK(view["/dev/dri/card0"] == "char/226:0");
  CHECK(view["/dev/char/226:128"] == "-> /dev/dri/renderD128");
  CHECK(view["/dev/dri/by-path/vgem-render"] == "-> /dev/dri/renderD128");
  CHECK(view["module/fences/initstate"] == "live\n");
  CHECK_THAT(view.all(), !Contains("secret"));

  host.add_node("drm", parent, "dri/renderD130", "226:130");
  CHECK_THAT(Shown(host, "/dev/dri/renderD128").all(), !Contains("renderD130"));
}

TEST_CASE("View: /proc/driver has nothing of another device", "[view]") {
  const Host host;
  host.add_tpu("0000:00:04.0", "1ae0:005e", 0);
  for (const char* file : {"accel/summary", "accel/0/pids", "accel/1/pids", "other/version"})
    host.write("../proc/driver" / fs::path(file), file);
  CHECK(Shown(host, "/dev/accel0")["/proc/driver/accel/summary"] == "accel/summary\n");
  host.add_tpu("0000:00:05.0", "1ae0:005e", 1);
  const Shown view(host, "/dev/accel0");
  CHECK(view["/proc/driver/accel/0/pids"] == "accel/0/pids\n");
  CHECK_THAT(view.all(), !Contains("summary") && !Contains("accel/1") && !Contains("other"));
}

TEST_CASE("View: a profile's lists come before the host's modes and values", "[view]") {
  const Host host(with_profile("rtc", "/dev/rtc{n}", R"(
      [sysfs]
      files = ["private"]
      node_files = ["time"]
      placeholders = ["name"]
      module_files = ["key"]
      fixed.hctosys = "0"
      live = true)"));
  const fs::path dir = host.add_node("rtc", "devices/virtual", "rtc0", "250:0");
  for (const fs::path& file :
       {dir / "private", dir / "time", dir / "name", dir / "hctosys", fs::path("module/rtc/key")}) {
    host.write(file, "1");
    fs::permissions(host.root() / file, fs::perms(0400));
  }
  const Shown view(host, "/dev/rtc0");
  CHECK(view[dir] == "(live)");
  CHECK(view[dir / "private"] + view[dir / "time"] + view["module/rtc/key"] == "1\n1\n1\n");
  CHECK(view[dir / "name"].empty());
  CHECK(view[dir / "hctosys"] == "0\n");
}

}  // namespace
}  // namespace devgate::test
