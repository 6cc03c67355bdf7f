"""What libdrm makes of each render node, as ROCm 6 asks it. Prints JSON."""

import ctypes
import json
import os
from ctypes import byref, c_char_p, c_uint, c_void_p

import amd_kfd as k

drm, amdgpu = ctypes.CDLL("libdrm.so.2"), ctypes.CDLL("libdrm_amdgpu.so.1")
drm.drmGetPrimaryDeviceNameFromFd.restype = c_char_p
way = k.SystemCalls()
kfd = way.open("/dev/kfd")


def acquire(gpu):
    render = way.open(f"/dev/dri/renderD{gpu['drm_render_minor']}")
    handle, version = c_void_p(), c_uint()
    assert amdgpu.amdgpu_device_initialize(render, *[byref(version)] * 2, byref(handle)) == 0
    card = drm.drmGetPrimaryDeviceNameFromFd(render)
    os.close(render)
    for request in (
        k.AcquireVm(amdgpu.amdgpu_device_get_fd(handle), gpu["gpu_id"]),
        k.AllocMemory(1 << 40, k.PAGE, 0, 0, gpu["gpu_id"], k.VRAM),
    ):
        way.ioctl(kfd, request.request, request)
    return handle.value, card and card.decode()


handles, cards = zip(*map(acquire, k.gpus()), strict=True)
print(
    json.dumps(
        {"handles": len(set(handles)), "cards": cards, "listed": drm.drmGetDevices2(0, None, 0)}
    )
)
