#include "policy/rules/catalog.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

using ProfileFile = Catalog::ProfileFile;

// A table is a shipped profile for one branch of a driver, in the file BASE-NUMBER.profile.toml.
// This gives its name, or "" for any other file.
std::string table_name(const Source& source) {
  const std::string file = source.name.substr(source.name.rfind('/') + 1);
  const std::string name = file.substr(0, file.find('.'));
  const size_t dash = name.find_last_not_of("0123456789");
  return source.shipped && dash != std::string::npos && name[dash] == '-' ? name : "";
}

// A table is named after its base, as BASE-BRANCH.
bool affects(std::string_view name, std::string_view table) {
  return name == table || name == table.substr(0, table.rfind('-'));
}

bool replaces_or_extends(const ProfileFile& file, std::string_view table) {
  return !file.shipped && (affects(file.name, table) ||
                           file.root.at("extends").and_then(&Value::text).value_or("") == table);
}

bool has_rules_for(const Value& layer, std::string_view table) {
  return std::ranges::any_of(layer.entries().value_or(std::span<const Value>()),
                             [&](const Value& section) { return affects(section.key(), table); });
}

// An operator may have used a name before a release did. The operator's profile then wins, and the
// shipped one is dropped with the profiles that extend it. Returns the dropped names.
std::vector<std::string> drop_replaced(std::vector<ProfileFile>& files) {
  std::vector<std::string> dropped;
  const auto is_replaced = [&](const ProfileFile& file) {
    const Value* base = file.root.find("extends");
    return file.shipped &&
           (std::ranges::count(files, file.name, &ProfileFile::name) > 1 ||
            (base != nullptr && std::ranges::count(dropped, base->text().value_or("")) > 0));
  };
  for (auto file = std::ranges::find_if(files, is_replaced); file != files.end();
       file = std::ranges::find_if(files, is_replaced)) {
    dropped.push_back(file->name);
    files.erase(file);
  }
  return dropped;
}

Result<ProfileFile> parse_profile(const Source& source, std::span<const ProfileFile> others) {
  Value root = TRY(Value::parse(source));
  const Value& name = *TRY(root.at("name"));
  std::string text(TRY(name.text()));
  const auto twin = std::ranges::find_if(others, [&](const ProfileFile& file) {
    return file.name == text && file.shipped == source.shipped;
  });
  if (twin != others.end()) {
    return name.fault(fmt::format("'{}' is already defined at {}", text, twin->root.place()));
  }
  return ProfileFile{std::move(text), std::move(root), source.shipped};
}

Result<Profile> resolve(const ProfileFile& file, std::span<const ProfileFile> files, Value& root) {
  root = file.root;
  std::vector<std::string> lineage{file.name};
  for (const Value* base_name = file.root.find("extends"); base_name != nullptr;) {
    const ProfileFile& base = files[TRY(index_by_name(*base_name, "profile", files))];
    if (std::ranges::find(lineage, base.name) != lineage.end()) {
      return base_name->fault("the profile extends itself");
    }
    lineage.insert(lineage.begin(), base.name);
    root.inherit(base.root, 2);  // an ioctl, node or region is replaced whole
    base_name = base.root.find("extends");
  }
  Profile profile = TRY(read_profile(root, std::move(lineage)));
  if (TRY(file.root.flag("abstract"))) profile.match = {};  // the one key that is not inherited
  return profile;
}

Result<> check_sections(const Value& layer, std::span<const std::string_view> profiles) {
  for (const Value& section : TRY(layer.entries())) {
    if (section.key() != "version" && std::ranges::count(profiles, section.key()) == 0) {
      return section.unknown("profile", section.key(), profiles);
    }
  }
  return {};
}

bool operator_has_rules_for(const Sources& sources, std::span<const Value> layers,
                            const std::string& name) {
  for (size_t index = 0; index < layers.size(); ++index) {
    if (!sources.policies[index].shipped && has_rules_for(layers[index], name)) return true;
  }
  return false;
}

}  // namespace

Result<std::unique_ptr<const Catalog>> Catalog::load(const Sources& sources,
                                                     std::span<const std::string> only) {
  return load(sources, only, !only.empty());
}

Result<std::unique_ptr<const Catalog>> Catalog::load_lazily(const Sources& sources) {
  return load(sources, {}, true);
}

Result<std::unique_ptr<const Catalog>> Catalog::load(const Sources& sources,
                                                     std::span<const std::string> only,
                                                     bool lazily) {
  auto catalog = std::make_unique<Catalog>();
  std::vector<ProfileFile>& files = catalog->files_;
  for (const Source& source : sources.profiles) {
    if (table_name(source).empty()) files.push_back(TRY(parse_profile(source, files)));
  }
  std::vector<Value>& layers = catalog->layers_;
  for (const Source& source : sources.policies) layers.push_back(TRY(Value::parse(source)));

  for (const Source& source : sources.profiles) {
    const std::string name = table_name(source);
    if (name.empty()) continue;
    const auto builds_on_it = [&](const auto& file) { return replaces_or_extends(file, name); };
    if (!lazily || std::ranges::count(only, name) > 0 || std::ranges::any_of(files, builds_on_it) ||
        (only.empty() && operator_has_rules_for(sources, layers, name))) {
      files.push_back(TRY(parse_profile(source, files)));
    } else {
      catalog->tables_[name].source = source;
    }
  }

  const std::vector<std::string> dropped = drop_replaced(files);
  std::vector<std::string_view> names;
  names.reserve(files.size() + catalog->tables_.size());
  for (const ProfileFile& file : files) names.push_back(file.name);
  for (const auto& [name, table] : catalog->tables_) names.push_back(name);
  for (size_t index = 0; index < layers.size(); ++index) {
    for (const std::string& name : dropped) {
      if (sources.policies[index].shipped) layers[index].erase(name);
    }
    TRY(check_sections(layers[index], names));
  }
  for (const ProfileFile& file : files) {
    if (only.empty() || std::ranges::count(only, file.name) > 0)
      catalog->policies_.push_back(TRY(catalog->compile(file)));
  }
  return catalog;
}

Result<Policy> Catalog::compile(const ProfileFile& file) const {
  Value& description = descriptions_.emplace_back();
  Policy policy = TRY(read_policy(TRY(resolve(file, files_, description)), layers_));
  policy.origins.description = &description;
  return policy;
}

const Policy* Catalog::find(std::string_view profile) const {
  const auto found = std::ranges::find_if(
      policies_, [&](const Policy& policy) { return policy.profile.name == profile; });
  if (found != policies_.end()) return &*found;
  const auto table = tables_.find(profile);
  if (table == tables_.end()) return nullptr;
  const std::scoped_lock lock(mutex_);
  std::optional<Policy>& policy = table->second.policy;
  if (!policy) {
    // A lazily compiled table involves only shipped files, which are tested together.
    auto compiled = parse_profile(table->second.source, {}).and_then([&](const ProfileFile& file) {
      return compile(file);
    });
    if (!compiled) return nullptr;
    policy = std::move(*compiled);
  }
  return &*policy;
}

}  // namespace devgate::policy
