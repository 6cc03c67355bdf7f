"""Prints what tpu-info and jax find, as JSON. Run it only where there is no network."""

import json
import socket

if __name__ == "__main__":
    # TPU clients ask the cloud's metadata service about the machine.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"

    from jax._src import hardware_utils
    from tpu_info import device

    jax_count, jax_type = hardware_utils.num_available_tpu_chips_and_device_id()
    info_type, info_count = device.get_local_chips()
    cores = [core for chip in device.get_chips() for core in chip.cores.values()]
    found = {
        "jax": [getattr(jax_type, "name", None), jax_count],
        "tpu-info": [getattr(info_type, "name", None), info_count],
        "groups": sorted(core.vfio_path for core in cores),
    }
    print(json.dumps(found))
