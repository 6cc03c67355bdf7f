"""Tries devgate's own commands on the GPU. Each returns its problems."""

import json


def shown(rig, name, *arguments, **how):
    output = rig.output_of(rig.devgate, name, "--no-daemon", *arguments, **how)
    (rig.logs / f"{name}.out").write_text(output)
    return output


def devices(rig):
    listed = json.loads(shown(rig, "devices", "--json"))["devices"]
    for device in listed:
        if rig.gpu.address in device["pci_addresses"]:
            usable = device["state"] not in ("unusable", "quarantined")
            return [] if usable else [f"the GPU is {device['state']}: {device['detail']}"]
    return [f"{rig.gpu.address} is not among {[device['name'] for device in listed]}"]


def selftest(rig):
    file = rig.logs / "selftest.json"
    shown(rig, "selftest", rig.options.device, "--output", file, seconds=40)
    cases = json.loads(file.read_text())["selftest"]["cases"]
    return [] if any(case["result"] == "passed" for case in cases) else ["every case was skipped"]


def doctor(rig):
    """Its findings are about the host, so they are shown and not counted."""
    for line in shown(rig, "doctor", check=False).splitlines():
        if line and (not line.startswith("ok") or "nvidia" in line.lower()):
            print(f"note  doctor: {line}")


CHECKS = {"devices": devices, "selftest": selftest}
