// <linux/kfd_ioctl.h> includes this name, but Debian has the file only under libdrm's.
#pragma once

#include <libdrm/drm.h>
