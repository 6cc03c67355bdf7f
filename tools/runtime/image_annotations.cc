#include "tools/runtime/image_annotations.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

// Gives an empty id for a container that was made from a directory.
Result<std::string> image_of(const fs::path& containers, const std::string& container) {
  for (const char* name : {"containers.json", "volatile-containers.json"}) {
    const std::string text = os::read_file(AT_FDCWD, containers / name).value_or("");
    for (const Json& record : Json::parse(text, nullptr, false)) {
      if (text_of(record, "id") == container) return text_of(record, "image");
    }
  }
  return fail(containers.native() + " does not list the container");
}

// This looks at every depth, since Go also reads "ANNOTATIONS", and merges repeated keys.
Result<bool> has_our_key(const fs::path& manifest) {
  bool found = false;
  const auto look = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    found |= event == Json::parse_event_t::key &&
             parsed.get_ref<const std::string&>().starts_with(kAnnotationPrefix);
    return true;
  };
  const std::string text = TRY(explain(os::read_file(AT_FDCWD, manifest), manifest.native()));
  if (!Json::parse(text, look, false).is_object()) return fail(manifest.native() + ": not JSON");
  return found;
}

// The bundle is STORE/DRIVER-containers/ID/userdata, and manifests are in STORE/DRIVER-images/ID.
Result<bool> image_has_annotations(const fs::path& bundle, const std::string& container) {
  const fs::path containers = bundle.parent_path().parent_path();
  const std::string image = TRY(image_of(containers, container));
  if (image.empty()) return false;
  const std::string& name = containers.native();
  const fs::path records = fs::path(name.substr(0, name.rfind('-')) + "-images") / image;
  bool found = TRY(has_our_key(records / "manifest"));
  // An image keeps every manifest that it has come with, under "manifest-DIGEST" in base64.
  for (const std::string& file : TRY(explain(os::list_dir(AT_FDCWD, records), records.native()))) {
    if (file.starts_with("=bWFuaWZlc3Qt")) found |= TRY(has_our_key(records / file));
  }
  return found;
}

}  // namespace

Result<> check_image_gave_no_annotations(const Bundle& bundle, const std::string& container) {
  // An image can change this annotation's value, but cannot take it away.
  if (!member(bundle.spec, "annotations").contains("io.container.manager")) return {};
  const Result<bool> annotated = image_has_annotations(bundle.dir, container);
  if (!annotated) {
    return fail("cannot tell whether the devgate annotations came from the image (" +
                annotated.error().message + "); use a CDI name, or set trust_annotations");
  }
  if (*annotated)
    return fail(
        "its image has devgate annotations, and only the container's own can ask for a device; "
        "rebuild the image without them");
  return {};
}

}  // namespace devgate::runtime
