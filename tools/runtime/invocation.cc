#include "tools/runtime/invocation.h"

#include <algorithm>
#include <span>
#include <utility>

namespace devgate::runtime {
namespace {

using Rest = std::span<const std::string>;

struct Flag {
  std::string_view name;
  char letter = 0;
};

// The union of the options that runc and crun take.
struct Grammar {
  std::vector<Flag> valued;
  std::vector<Flag> switches;
  bool others_are_valued = false;
  bool ends_at_operand = false;
};

Grammar global_grammar() {
  return {{{"root"},
           {"log"},
           {"log-format"},
           {"log-level"},
           {"criu"},
           {"rootless"},
           {"cgroup-manager"},
           {"devgate-runtime"},
           {"devgate-socket"},
           {"devgate-tenant"},
           {"devgate-devices"},
           {"devgate-config"}},
          {{"debug"}, {"systemd-cgroup"}, {"help", 'h'}, {"version", 'v'}}};
}

std::optional<Grammar> grammar_of(std::string_view command) {
  if (command == "create" || command == "run") {
    return Grammar{{{"bundle", 'b'},
                    {"config", 'f'},
                    {"console-socket"},
                    {"pid-file"},
                    {"pidfd-socket"},
                    {"preserve-fds"}},
                   {{"detach", 'd'}, {"keep"}, {"no-new-keyring"}, {"no-pivot"}, {"no-subreaper"}}};
  }
  if (command == "exec") {
    return Grammar{{{"process", 'p'},
                    {"cap", 'c'},
                    {"env", 'e'},
                    {"user", 'u'},
                    {"additional-gids", 'g'},
                    {"apparmor"},
                    {"cgroup"},
                    {"console-socket"},
                    {"cwd"},
                    {"pid-file"},
                    {"pidfd-socket"},
                    {"preserve-fds"},
                    {"process-label"}},
                   {{"detach", 'd'}, {"tty", 't'}, {"no-new-privs"}, {"ignore-paused"}},
                   false,
                   true};
  }
  if (command == "update") return Grammar{{{"resources", 'r'}}, {{"help", 'h'}}, true};
  if (command == "checkpoint" || command == "restore") {
    return Grammar{{{"bundle", 'b'},
                    {"console-socket"},
                    {"empty-ns"},
                    {"image-path"},
                    {"lsm-mount-context"},
                    {"lsm-profile"},
                    {"manage-cgroups-mode"},
                    {"page-server"},
                    {"parent-path"},
                    {"pid-file"},
                    {"status-fd"},
                    {"work-path"}}};
  }
  return std::nullopt;
}

bool is_option(const std::string& word) { return word.size() > 1 && word.starts_with('-'); }

bool is_own(std::string_view name) { return name.starts_with("devgate-"); }

const Flag* find_flag(std::span<const Flag> flags, std::string_view name) {
  const auto found = std::ranges::find_if(flags, [&](const Flag& flag) {
    return name == flag.name || (name.size() == 1 && name[0] == flag.letter);
  });
  return found == flags.end() ? nullptr : &*found;
}

std::string take(Rest& rest) {
  std::string word = rest.front();
  rest = rest.subspan(1);
  return word;
}

// runc takes one dash for two. crun takes -bVALUE, and the start of a long name.
Option take_option(const Grammar& grammar, Rest& rest) {
  const std::string word = take(rest);
  const size_t dashes = word.starts_with("--") ? 2 : 1;
  const size_t equals = word.find('=');
  Option option{word.substr(dashes, equals - dashes),
                equals == std::string::npos ? "" : word.substr(equals + 1),
                {word}};
  if (const Flag* flag = find_flag(grammar.switches, option.name)) {
    option.name = flag->name;
    return option;
  }
  const Flag* flag = find_flag(grammar.valued, option.name);
  if (flag == nullptr && dashes == 1) {
    if (const Flag* letter = find_flag(grammar.valued, word.substr(1, 1))) {
      return {std::string(letter->name), word.substr(2), {word}};
    }
  } else if (flag == nullptr) {
    const auto longer = std::ranges::find_if(grammar.valued, [&](const Flag& one) {
      return !is_own(one.name) && one.name.starts_with(option.name);
    });
    if (longer != grammar.valued.end()) flag = &*longer;
  }
  if (flag != nullptr) option.name = flag->name;
  option.known = flag != nullptr || grammar.others_are_valued;
  if (option.known && equals == std::string::npos && !rest.empty()) {
    option.value = option.words.emplace_back(take(rest));
  }
  return option;
}

void append(Words& words, const Options& options) {
  for (const Option& option : options.all) {
    words.insert(words.end(), option.words.begin(), option.words.end());
  }
}

}  // namespace

std::optional<std::string> Options::last(std::string_view name) const {
  std::optional<std::string> value;
  for (const Option& option : all) {
    if (option.name == name) value = option.value;
  }
  return value;
}

bool Options::is_on(std::string_view name) const {
  const auto value = last(name);
  return value && (value->empty() || value->find_first_of("1tT") == 0);
}

void Options::erase(std::string_view name) {
  std::erase_if(all, [&](const Option& option) { return option.name == name; });
}

void Options::add(const std::string& name, const std::string& value) {
  all.push_back({name, value, {"--" + name + (value.empty() ? "" : "=" + value)}});
}

void Options::replace(const std::string& name, const std::string& value) {
  erase(name);
  add(name, value);
}

Invocation Invocation::parse(const Words& words) {
  Invocation parsed;
  Rest rest = words;
  const Grammar global = global_grammar();
  // An unknown flag of a later runtime may have a value, which must not be mistaken for the
  // command. Our own flags are taken out, so they do not separate such a flag from its value.
  for (bool may_be_value = false; !rest.empty();) {
    if (!is_option(rest.front())) {
      if (!std::exchange(may_be_value, false) || grammar_of(rest.front())) break;
      parsed.global.all.back().words.push_back(take(rest));
      continue;
    }
    const Option option =
        rest.front() == "--" ? Option{.words = {take(rest)}} : take_option(global, rest);
    if (!is_own(option.name)) may_be_value = !option.known;
    (is_own(option.name) ? parsed.own : parsed.global).all.push_back(option);
  }
  append(parsed.untouched, parsed.global);
  parsed.untouched.insert(parsed.untouched.end(), rest.begin(), rest.end());
  if (!rest.empty()) parsed.command = take(rest);

  const std::optional<Grammar> grammar = grammar_of(parsed.command);
  if (!grammar) {
    parsed.operands.assign(rest.begin(), rest.end());
    return parsed;
  }
  for (bool ended = false; !rest.empty();) {
    if (!ended && rest.front() == "--") {
      take(rest);
      ended = true;
    } else if (!ended && is_option(rest.front())) {
      parsed.options.all.push_back(take_option(*grammar, rest));
    } else {
      parsed.operands.push_back(take(rest));
      ended = ended || grammar->ends_at_operand;
    }
  }
  return parsed;
}

Words Invocation::words() const {
  Words words;
  append(words, global);
  words.push_back(command);
  append(words, options);
  words.insert(words.end(), operands.begin(), operands.end());
  return words;
}

}  // namespace devgate::runtime
