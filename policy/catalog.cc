#include "policy/catalog.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/readers.h"

namespace devgate {
namespace {

struct ProfileFile {
  std::string name;
  Value root;
  bool shipped = false;
};

// An operator may have used a name before a release did. The operator's profile then stands, and
// the shipped one goes, with those that extend it. Gives their names.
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

Result<std::vector<ProfileFile>> parse_profiles(std::span<const Source> sources) {
  std::vector<ProfileFile> files;
  for (const Source& source : sources) {
    Value root = TRY(Value::parse(source));
    const Value& name = *TRY(root.at("name"));
    std::string text(TRY(name.text()));
    const auto twin = std::ranges::find_if(files, [&](const ProfileFile& file) {
      return file.name == text && file.shipped == source.shipped;
    });
    if (twin != files.end()) {
      return name.fault(fmt::format("'{}' is already defined at {}", text, twin->root.place()));
    }
    files.push_back({std::move(text), std::move(root), source.shipped});
  }
  return files;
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

Result<Value> parse_layer(const Source& source, std::span<const ProfileFile> files,
                          std::span<const std::string> dropped) {
  Value root = TRY(Value::parse(source));
  if (source.shipped) {
    for (const std::string& name : dropped) root.erase(name);
  }
  std::vector<std::string_view> names;
  for (const ProfileFile& file : files) names.push_back(file.name);
  for (const Value& section : TRY(root.entries())) {
    if (section.key() != "version" && std::ranges::find(names, section.key()) == names.end()) {
      return section.unknown("profile", section.key(), names);
    }
  }
  return root;
}

}  // namespace

Result<std::unique_ptr<const Catalog>> Catalog::load(const Sources& sources,
                                                     std::span<const std::string> only) {
  std::vector<ProfileFile> files = TRY(parse_profiles(sources.profiles));
  const std::vector<std::string> dropped = drop_replaced(files);
  auto catalog = std::make_unique<Catalog>();
  for (const Source& source : sources.policies) {
    catalog->layers_.push_back(TRY(parse_layer(source, files, dropped)));
  }
  for (const ProfileFile& file : files) {
    if (!only.empty() && std::ranges::count(only, file.name) == 0) continue;
    Profile profile = TRY(resolve(file, files, catalog->descriptions_.emplace_back()));
    catalog->policies_.push_back(TRY(read_policy(std::move(profile), catalog->layers_)));
  }
  return catalog;
}

const Policy* Catalog::find(std::string_view profile) const {
  const auto found = std::ranges::find_if(
      policies_, [&](const Policy& policy) { return policy.profile.name == profile; });
  return found == policies_.end() ? nullptr : &*found;
}

}  // namespace devgate
