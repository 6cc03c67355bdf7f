// A program with its own gRPC, protobuf and gate.proto uses the library's gRPC beside them.
#include <grpcpp/create_channel.h>

#include "devgate/v1/gate.grpc.pb.h"
#include "tests/programs/library/rig.h"

using namespace rig;

namespace {

void ListWithOwnStub() {
  namespace v1 = devgate::v1;
  const auto stub = v1::Gate::NewStub(
      grpc::CreateChannel("unix:/run/devgate/gate.sock", grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  v1::ListDevicesResponse response;
  Expect(stub->ListDevices(&context, {}, &response).ok(), "the host's own call failed");
  Expect(response.DebugString().find("sim:tpu-v4") != std::string::npos, "reflection failed");
}

}  // namespace

int main() {
  return Report([] {
    ListWithOwnStub();
    {
      const Tpu tpu;
      ListWithOwnStub();
      ExpectFailure(tpu.device.ioctl(GASKET_IOCTL_RESET, 3), EINVAL, "reset-type");
    }
    ListWithOwnStub();
    std::puts("ok");
  });
}
