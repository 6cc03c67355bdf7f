#include "proxy/launch/options.h"

namespace devgate::launch {
namespace {

enum Tag : char {
  kCommandWord = 'c',
  kVariable = 'e',
  kWorkingDir = 'd',
  kReadable = 'r',
  kWritable = 'w',
  kNamedAs = 'n',  // of the path before it
  kNetwork = 'N',
  kNoPreload = 'P',
};

bool take(char tag, const std::string& text, LaunchOptions& options) {
  switch (tag) {
    case kCommandWord:
      options.command.push_back(text);
      return true;
    case kVariable: {
      const size_t sign = text.find('=');
      options.environment[text.substr(0, sign)] = text.substr(sign + 1);
      return sign != std::string::npos;
    }
    case kWorkingDir:
      options.working_dir = text;
      return true;
    case kReadable:
    case kWritable:
      options.paths.push_back({text, text, tag == kWritable});
      return text.starts_with('/');
    case kNamedAs:
      if (options.paths.empty()) return false;
      options.paths.back().named = text;
      return text.starts_with('/');
    case kNetwork:
      options.network = true;
      return true;
    case kNoPreload:
      options.preload = false;
      return true;
    default:
      return false;
  }
}

}  // namespace

std::vector<std::string> split_words(std::string_view bytes) {
  std::vector<std::string> words;
  for (size_t end = 0; (end = bytes.find('\0')) != std::string_view::npos;
       bytes.remove_prefix(end + 1)) {
    words.emplace_back(bytes.substr(0, end));
  }
  return words;
}

std::string encode(const LaunchOptions& options) {
  std::string bytes;
  const auto add = [&](Tag tag, const std::string& text) {
    bytes.append(1, tag).append(text).append(1, '\0');
  };
  for (const std::string& word : options.command) add(kCommandWord, word);
  for (const auto& [name, value] : options.environment)
    add(kVariable, std::string(name).append("=").append(value));
  add(kWorkingDir, options.working_dir);
  for (const GivenPath& path : options.paths) {
    add(path.writable ? kWritable : kReadable, path.real);
    add(kNamedAs, path.named);
  }
  if (options.network) add(kNetwork, "");
  if (!options.preload) add(kNoPreload, "");
  return bytes;
}

Result<LaunchOptions> decode_launch_options(std::string_view bytes) {
  LaunchOptions options;
  for (const std::string& word : split_words(bytes)) {
    if (word.empty() || !take(word.front(), word.substr(1), options))
      return fail("the request to launch is malformed");
  }
  if (options.command.empty()) return fail("the request to launch names no command");
  return options;
}

}  // namespace devgate::launch
