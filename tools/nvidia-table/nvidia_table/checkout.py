"""What the text of the driver's source says, short of compiling it."""

import re
from pathlib import Path

from . import Failure

SDK = "src/common/sdk/nvidia/inc"
UNIX = "src/nvidia/arch/nvalloc/unix/include"
UVM = "kernel-open/nvidia-uvm"
COMMON = "kernel-open/common/inc"
INCLUDE_DIRS = (SDK, UNIX, UVM, COMMON)
# Where two headers define a name, the earlier one counts.
HEADERS = (
    f"{SDK}/class/*.h",
    f"{SDK}/**/*.h",
    f"{COMMON}/nv-ioctl*.h",
    f"{UNIX}/nv_escape.h",
    f"{UNIX}/nv-unix-nvos-params-wrappers.h",
    f"{UVM}/uvm_*ioctl.h",
    f"{UVM}/uvm_types.h",
)
CLASS_LIST = "src/nvidia/src/kernel/rmapi/resource_list.h"
NESTED_COPIES = "src/nvidia/src/kernel/rmapi/embedded_param_copy.c"
CONVERTERS = "src/nvidia/interface/deprecated/rmapi_deprecated_control.c"

DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.*)", re.MULTILINE)
TYPEDEF = re.compile(r"^(?:\}|typedef[ \t][\w \t]+?[ \t])[ \t]*(\w+)[ \t]*[;,]", re.MULTILINE)
CLASS_ENTRY = re.compile(
    r"RS_ENTRY\(\s*(\w+)\s*,(?:(?!RS_ENTRY).)*?\bRS_(?:NONE\b|(?:OPTIONAL|REQUIRED)\(\s*(\w+))",
    re.DOTALL,
)


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)


class Checkout:
    """A checkout of open-gpu-kernel-modules."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        version = re.search(r"^NVIDIA_VERSION\s*=\s*(\d+\.[\d.]+)", self._read("version.mk"), re.M)
        if not version:
            raise Failure(f"{folder / 'version.mk'} gives no NVIDIA_VERSION")
        self.version = version[1]
        self.branch = self.version.split(".")[0]

        # Each class that can be allocated, and the type of its parameters, if it has any.
        self.classes: dict[str, str | None] = {
            name: parameters or None
            for name, parameters in CLASS_ENTRY.findall(without_comments(self._read(CLASS_LIST)))
        }
        # The controls whose inner pointers the driver follows, and the file that does it.
        self.followed = {
            name: Path(path).name
            for path, pattern in (
                (NESTED_COPIES, r"\bcase\s+(\w+)\s*:"),
                (CONVERTERS, r"V2_CONVERTER\(\s*_(\w+)"),
            )
            for name in re.findall(pattern, without_comments(self._read(path)))
        }

        self.header_of: dict[str, Path] = {}
        self._definitions: dict[str, str] = {}
        for path in dict.fromkeys(p for glob in HEADERS for p in sorted(folder.glob(glob))):
            text = path.read_text(errors="replace")
            for name, definition in DEFINE.findall(text):
                self.header_of.setdefault(name, path)
                self._definitions.setdefault(name, definition)
            for name in TYPEDEF.findall(text):
                self.header_of.setdefault(name, path)

    def _read(self, path: str) -> str:
        if not (self.folder / path).is_file():
            raise Failure(
                f"{self.folder} is not a checkout of open-gpu-kernel-modules: it has no {path}"
            )
        return (self.folder / path).read_text(errors="replace")

    def has(self, name: str) -> bool:
        return name in self.header_of

    def control_parameters(self, control: str) -> str | None:
        """The type of a control's parameters, which the comment on its number names."""
        definition = self._definitions[control]
        if "finn:" not in definition:
            raise Failure(f"{control}: its header does not name its struct; give it a `struct`")
        found = re.search(r"(\w+)_MESSAGE_ID", definition)
        return found[1] if found else None
