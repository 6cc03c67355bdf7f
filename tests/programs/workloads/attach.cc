// attach container|watch FOLDER PID: what a container runtime's hook does.
#include <cstdio>

#include "proxy/launch/container.h"

int main(int count, char** words) {
  const std::vector<std::string> all(words, std::next(words, count));
  if (all.size() != 4) return 2;
  const devgate::ipc::SandboxDir dir{all[2]};
  const auto tied =
      all[1] == "watch"
          ? devgate::launch::watch_container(dir, std::stoi(all[3])).map([](auto&&) {})
          : devgate::launch::attach_container(dir, std::stoi(all[3]));
  if (!tied) std::puts(tied.error().message.c_str());
  return tied ? 0 : 1;
}
