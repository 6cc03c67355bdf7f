// Sequences of calls to NVIDIA's driver, by a sandbox that has one of the host's three GPUs.
#include "proxy/worker/frontend/ring/parts_caller.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/drivers/nvidia/rig.h"

namespace devgate::drivers::nvidia::test {
namespace {

constexpr uint32_t kMemory = 0x5c000010;

struct Player {
  Tenant& tenant;
  Input& input;
  std::vector<int> files;
  std::vector<uint32_t> known;

  uint64_t value(uint64_t usual) {
    return input.near(input.below(4) == 1 ? input.one_of(known) : usual);
  }

  // Mostly what would pass.
  void fill(const policy::Struct& type, std::span<std::byte> bytes) {
    for (const policy::Field& field : type.fields) {
      const bool is_handle =
          field.name.starts_with('h') || field.name.find(".h") != std::string::npos;
      if (field.offset < type.size) field.store(bytes, value(is_handle ? input.one_of(known) : 0));
    }
    for (const policy::Member& member : type.members)
      member.first.store(bytes, value(member.role == "client" ? tenant.client : 0));
    for (const policy::DescriptorField& each : type.descriptors)
      each.field.store(bytes, value(Tenant::word(input.one_of(files))));
    for (uint64_t address = kBuffer; const policy::Pointer& pointer : type.pointers) {
      pointer.address.store(bytes,
                            value(pointer.to || !pointer.count ? address : address += 0x20000));
      if (pointer.size_field) pointer.size_field->store(bytes, value(pointer.element_size));
    }
  }

  void send(const policy::Ioctl& ioctl) {
    std::vector<std::byte> argument(ioctl.size);
    fill(ioctl, argument);
    if (ioctl.selected) ioctl.selected->field.store(argument, ioctl.selected->value);
    REQUIRE(tenant.caller.write(kArgument, argument).has_value());
    for (const policy::Pointer& pointer : ioctl.pointers) {
      if (!pointer.to) continue;
      std::vector<std::byte> parameters(pointer.to->size);
      fill(*pointer.to, parameters);
      REQUIRE(tenant.caller.write(kBuffer, parameters).has_value());
    }
    const int file = ioctl.name.starts_with("UVM") ? files[2] : input.one_of(files);
    std::ignore = tenant.gate.submit(
        gate::IoctlRequest{tenant.caller.files.at(file), ioctl.request, kArgument}, tenant.caller);
    tenant.caller.reads.clear();
  }

  // The parts are whatever the client left in the slot.
  void send_parts(const policy::Ioctl& ioctl) {
    static const auto slot = std::make_unique<ring::Slot>();
    const ring::Part head{.address = kArgument, .length = low_word(input.near(ioctl.size))};
    std::memcpy(slot->data.data(), &head, sizeof(head));
    std::ranges::copy(text_bytes(input.text(input.take())), &slot->data[sizeof(head)]);
    frontend::Connection connection(1, nullptr);
    const frontend::FindProxyFd find = [&](uint64_t inode) {
      return tenant.caller.files.at(files[inode % files.size()]);
    };
    frontend::PartsCaller caller(connection, find);
    const gate::IoctlRequest request{find(input.take()), ioctl.request, kArgument, true};
    const policy::Ioctl* described =
        request.file->policy().profile.find_ioctl(request.file->kind(), ioctl.request);
    if (described != nullptr &&
        caller.take_parts(*slot, {.nested = static_cast<uint8_t>(input.near(1))}) &&
        !caller.ask_for_missing(*described, request)) {
      std::ignore = tenant.gate.submit(request, caller);
    }
  }

  void step() {
    const std::vector<policy::Ioctl>& all = tenant.loaded.policy().profile.ioctls;
    const auto handle = [&] { return low_word(value(input.one_of(known))); };
    switch (input.below(8)) {
      case 0:
        tenant.pin(handle(), 1 + input.below(4), low_word(value(kDevice)));
        return;
      case 1:
        tenant.dup(handle(), handle(), handle());
        return;
      case 2:
        tenant.free(handle());
        return;
      case 3:
        tenant.map_external(files[2], low_word(input.near(0x10000)), low_word(value(tenant.client)),
                            handle());
        return;
      case 4:
        send_parts(all[input.below(all.size())]);
        return;
      default:
        send(all[input.below(all.size())]);
    }
  }
};

// By the driver's own layouts: whether a request acts for, or takes from, another tenant's client.
bool names(uint32_t client, uint32_t request, uint64_t argument) {
  const auto word = [&](uint64_t offset) { return *pointer_to<uint32_t>(argument + offset); };
  if (request == 33) return word(9252) == client;
  if (request == escape(0x34, 28) && word(12) == client) return true;
  const bool is_of_rm =
      (request & 0xff00) == 0x4600 && ((request & 0xff) < 0xc8 || (request & 0xfe) == 0xce);
  return is_of_rm && word(0) == client;
}

TEST_CASE("nvidia") {
  fuzz([](Input& input) {
    Host host;
    Tenant tenant(host, "", !is_ungated());
    int harm = 0;
    host.before_each = [&](uint32_t request, uint64_t argument) {
      harm += names(model::kForeignClient, request, argument) ? 1 : 0;
    };
    Player player{tenant,
                  input,
                  {tenant.control, tenant.gpu, tenant.open_uvm(), tenant.open("/dev/nvidiactl")},
                  {tenant.client, kDevice, kSubdevice, kMemory, kMemory + 1, 6,
                   model::kForeignClient, model::kForeignMemory, model::kForeignGpu.id}};
    while (!input.empty()) player.step();
    REQUIRE(harm == 0);
    tenant.caller.files.clear();
    REQUIRE(tenant.counters.pinned_bytes == 0);
  });
}

}  // namespace
}  // namespace devgate::drivers::nvidia::test
