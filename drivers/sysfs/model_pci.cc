#include "drivers/sysfs/model_pci.h"

#include <fmt/core.h>

#include <sstream>

#include "policy/base/number.h"

namespace devgate::drivers {
namespace {

constexpr size_t kBars = 6;

struct Bar {
  uint64_t start = 0;
  uint64_t last = 0;
  uint64_t flags = 0;
};

std::array<Bar, kBars> bars_in(const std::string& table) {
  std::array<Bar, kBars> bars;
  std::istringstream numbers(table);
  for (Bar& bar : bars) numbers >> std::hex >> bar.start >> bar.last >> bar.flags;
  return bars;
}

// The part of configuration space that any user may read.
std::string config_header(const std::map<std::string, uint32_t>& ids, const std::string& table) {
  std::string header(64, '\0');
  const auto put = [&](size_t offset, size_t bytes, uint64_t value) {
    for (size_t at = 0; at < bytes; ++at) header[offset + at] = static_cast<char>(value >> at * 8);
  };
  put(0x00, 2, ids.at("vendor"));
  put(0x02, 2, ids.at("device"));
  put(0x04, 2, 0x0006);  // memory decode and bus mastering
  put(0x08, 1, ids.at("revision"));
  put(0x09, 3, ids.at("class"));
  for (size_t offset = 0x10; const Bar& bar : bars_in(table)) {
    if (bar.start != 0) put(offset, 8, bar.start | (bar.flags & 0xfU));
    offset += 4;
  }
  put(0x2c, 2, ids.at("subsystem_vendor"));
  put(0x2e, 2, ids.at("subsystem_device"));
  return header;
}

}  // namespace

std::string resource_table(const std::array<uint64_t, kBars>& sizes) {
  constexpr uint64_t kPrefetchableMemory64 = 0x14220c;
  constexpr size_t kLines = kBars + 1;  // The last is the ROM's.
  std::string table;
  for (size_t index = 0; index < kLines; ++index) {
    const uint64_t size = index < kBars ? sizes.at(index) : 0;
    const uint64_t start = (index + 1) << 40U;
    const Bar bar = size == 0 ? Bar{} : Bar{start, start + size - 1, kPrefetchableMemory64};
    table += fmt::format("{:#018x} {:#018x} {:#018x}\n", bar.start, bar.last, bar.flags);
  }
  return table;
}

Attributes pci_attributes(const Device& device, const std::string& driver, Attributes given) {
  given.insert({{"vendor", "0x" + device.pci_id.substr(0, 4) + "\n"},
                {"device", "0x" + device.pci_id.substr(5) + "\n"},
                {"subsystem_vendor", "0x0000\n"},
                {"subsystem_device", "0x0000\n"},
                {"revision", "0x00\n"},
                {"class", "0x120000\n"},
                {"numa_node", "-1\n"},
                {"enable", "1\n"},
                {"irq", "0\n"},
                {"resource", resource_table({})}});
  std::map<std::string, uint32_t> ids;
  for (const char* name :
       {"vendor", "device", "subsystem_vendor", "subsystem_device", "revision", "class"})
    ids[name] = leading_number<uint32_t>(given[name].substr(2), 16).value_or(0);
  const uint32_t code = ids["class"];
  const std::string alias =
      fmt::format("pci:v{:08X}d{:08X}sv{:08X}sd{:08X}bc{:02X}sc{:02X}i{:02X}\n", ids["vendor"],
                  ids["device"], ids["subsystem_vendor"], ids["subsystem_device"], code >> 16U,
                  code >> 8U & 0xffU, code & 0xffU);
  const std::string uevent = fmt::format(
      "DRIVER={}\nPCI_CLASS={:X}\nPCI_ID={:04X}:{:04X}\nPCI_SUBSYS_ID={:04X}:{:04X}\n"
      "PCI_SLOT_NAME={}\nMODALIAS={}",
      driver, code, ids["vendor"], ids["device"], ids["subsystem_vendor"], ids["subsystem_device"],
      device.pci_address, alias);
  given.insert(
      {{"modalias", alias}, {"uevent", uevent}, {"config", config_header(ids, given["resource"])}});
  return given;
}

void show_bars(const Device& model, View& view) {
  const View::Entry* link = view.find("bus/pci/devices/" + model.pci_address);
  const View::Entry* table = link == nullptr ? nullptr : view.find(link->content + "/resource");
  if (table == nullptr) return;
  for (size_t index = 0; const Bar& bar : bars_in(table->content)) {
    const std::string file = fmt::format("{}/resource{}", link->content, index++);
    if (bar.start != 0 && view.find(file) == nullptr)
      view.withhold(file, 0600, bar.last - bar.start + 1);
  }
}

}  // namespace devgate::drivers
