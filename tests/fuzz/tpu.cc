// Sequences of calls to a TPU, on gasket and on VFIO. None may harm the model.
#include "tests/fuzz/tpu_sandbox.h"

namespace devgate::test {
namespace {

void call(TpuSandbox& box, Input& input) {
  const policy::Ioctl& ioctl = any_ioctl(box.policy, input);
  for (const int32_t handle : box.files) {
    const gate::FileRef file = box.file(handle);
    if (!file || file->kind() != ioctl.on) continue;
    Arguments::Bytes bytes = box.arguments.make(box.policy, ioctl, input);
    const bool is_value = ioctl.argument == policy::Argument::kValue;
    const uint64_t argument =
        is_value ? ioctl.fields[0].load(bytes) : frontend::MessageCaller::kMainAddress;
    if (box.submit(gate::IoctlRequest{file, ioctl.request, argument, !is_value}, bytes))
      box.arguments.remember(ioctl, bytes);
    return;
  }
}

void step(TpuSandbox& box, Input& input) {
  const uint64_t choice = input.below(8);
  const gate::FileRef file = box.file(choice == 4 ? input.one_of(box.files) : box.files.back());
  if (choice < 4 || !file) {
    call(box, input);
  } else if (choice < 7) {
    auto data = input.take<std::array<std::byte, 8>>();
    const bool write = input.flag();
    const uint64_t offset = any_offset(box.policy, input);
    std::ignore = box.submit(gate::TransferRequest{file, write, offset, input.near(4),
                                                   frontend::MessageCaller::kMainAddress},
                             data);
  } else if (input.flag()) {
    const uint64_t offset = any_offset(box.policy, input);
    std::ignore = box.submit(gate::MapRequest{file, offset, input.near(kPageSize), kReadWrite});
  } else {
    box.connection->remove(static_cast<int32_t>(input.below(8)));
  }
}

TEST_CASE("tpu") {
  fuzz([](Input& input) {
    TpuSandbox box(input.flag());
    while (!input.empty()) step(box, input);
    REQUIRE(box.harm() == 0);
  });
}

}  // namespace
}  // namespace devgate::test
