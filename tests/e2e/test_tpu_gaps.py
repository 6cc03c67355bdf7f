"""Inputs that have troubled other TPU proxies: see the README.md of their scenarios, tpu_gaps."""

import ast
import functools
import json
import re
from collections import Counter
from errno import EACCES, EROFS
from pathlib import Path

import pytest
from conftest import open_folder
from support import PYTHON, ROOT, Devgate

V4, V5E = "sim:tpu-v4", "sim:tpu-v5e"
SCENARIOS = ROOT / "tests/programs/clients/tpu_gaps"
DEVICES = {"gasket": [V4, V4, "sim:tpu-v4lite"], "vfio": [V5E, V5E]}


def scenarios_in(family):
    """Read, not imported: they can be imported only where they run."""
    module = ast.parse((SCENARIOS / f"{family}.py").read_text())
    return [node.name for node in module.body if getattr(node, "decorator_list", None)]


def run_scenarios(devgate, family, **settings):
    python = ["env", f"PYTHONPATH={devgate.stage}/clients", *devgate.python_with_library()]
    return json.loads(devgate.output(*python, "-S", "-m", "tpu_gaps", family, **settings))


@pytest.fixture(scope="module")
def shared_folder():
    yield from open_folder()


@pytest.fixture(scope="module")
def outcomes(stage, shared_folder):
    """Gives how a family's scenarios went in their one sandbox, and the denials in its log."""

    @functools.cache
    def run(family, frontend):
        devgate = Devgate(stage, shared_folder / f"{family}-{frontend}")
        results = run_scenarios(
            devgate,
            family,
            devices=DEVICES[family],
            policy=(SCENARIOS / "gaps.policy.toml").read_text(),
            options=["--no-preload"] * (frontend == "seccomp"),
        )
        return results, devgate.audit("deny")

    return run


@pytest.fixture(scope="module", params=["preload", "seccomp"])
def frontend(request):
    return request.param


def check(name, results, denials):
    assert not results[name]["failure"], results[name]["failure"]
    for rule, errno, detail in results[name]["refusals"]:
        details = [r.get("detail", "") for r in denials if (r["rule"], r["errno"]) == (rule, errno)]
        assert any(detail in recorded for recorded in details), (rule, errno, detail, details)


@pytest.mark.parametrize("name", scenarios_in("gasket"))
def test_gasket(outcomes, frontend, name):
    check(name, *outcomes("gasket", frontend))


@pytest.mark.parametrize("name", scenarios_in("vfio"))
def test_vfio(outcomes, frontend, name):
    check(name, *outcomes("vfio", frontend))


@pytest.mark.parametrize("family", DEVICES)
def test_the_log_holds_each_refusal_and_no_other(outcomes, frontend, family):
    results, denials = outcomes(family, frontend)
    recorded = Counter()
    for record in denials:
        recorded[record["rule"], record["errno"]] += record["count"]
    met = [refusal for result in results.values() for refusal in result["refusals"]]
    assert recorded == Counter((rule, errno) for rule, errno, _ in met)


def test_a_slow_reset_holds_up_no_other_chip(devgate, start_daemon):
    config = f"version = 1\ndevices = {[V4, V4]}\nmodel.'{V4}#0'.reset_milliseconds = 50"
    start_daemon("--config", devgate.file("config.toml", config))
    [result] = run_scenarios(devgate, "slow_reset", devices=[f"{V4}#0", f"{V4}#1"]).values()
    assert not result["failure"], result["failure"]


def test_the_log_names_the_owner_by_its_pid_on_the_host(devgate):
    script = """if True:
        import os
        os.open("/dev/accel0", os.O_RDWR)
        if os.fork() == 0:
            try:
                os.open("/dev/accel0", os.O_RDWR)
            finally:
                print(os.getppid(), flush=True)
        os.read(0, 1)
    """
    with devgate.start(PYTHON, "-S", "-c", script) as process:
        inside = process.stdout.readline().strip()
        [record] = devgate.audit("deny")
        assert (record["request"], record["rule"]) == ("open", "gate.owner")
        owner = re.fullmatch(r"pid=\d+ owner=(\d+)", record["detail"])[1]
        status = Path(f"/proc/{owner}/status").read_text()
        assert re.search(r"NSpid:(.*)", status)[1].split()[-1] == inside
        process.communicate()


# Sysfs.


def report_sysfs(devgate, devices):
    script = devgate.stage / "clients/sysfs_report.py"
    return json.loads(devgate.output(PYTHON, "-S", script, devices=devices))


def links_in(sysfs, folder):
    return {Path(p).name: to for p, to in sysfs["links"].items() if Path(p).parent == Path(folder)}


def files_in(sysfs, folder):
    return {Path(path).name for path in sysfs["files"] if Path(path).parent == Path(folder)}


@pytest.fixture(scope="module", params=[(V4, "accel"), (V5E, "vfio-dev")], ids=["gasket", "vfio"])
def sysfs(request, stage, shared_folder):
    """What a sandbox with four chips sees."""
    model, device_class = request.param
    report = report_sysfs(Devgate(stage, shared_folder), [model] * 4)
    report["class"] = device_class
    report["functions"] = links_in(report, "/sys/bus/pci/devices")
    report["nodes"] = links_in(report, f"/sys/class/{device_class}")
    assert len(set(report["functions"].values())) == len(set(report["nodes"].values())) == 4
    return report


@pytest.mark.parametrize("model", [V4, V5E])
def test_sysfs_shows_the_granted_chip_alone(devgate, start_daemon, model):
    start_daemon("--device", *[model] * 4)
    among_four = report_sysfs(devgate, [f"{model}#2"])
    [address] = links_in(among_four, "/sys/bus/pci/devices")
    assert set(re.findall(r"\w{4}:\w\w:\w\w\.\d", json.dumps(among_four))) == {address}
    classes = [Path(path).parent for path in among_four["links"] if path.startswith("/sys/class/")]
    assert classes and len(classes) == len(set(classes))


def test_sysfs_cannot_be_changed(sysfs):
    assert sysfs["read_only"]
    assert EROFS in sysfs["errnos"] and set(sysfs["errnos"]) <= {EROFS, EACCES}


def test_every_chip_has_working_links(sysfs):
    assert [path for path, target in sysfs["links"].items() if target is None] == []
    parents = [links_in(sysfs, node)["device"] for node in sysfs["nodes"].values()]
    assert sorted(parents) == sorted(sysfs["functions"].values())
    if sysfs["class"] == "vfio-dev":
        for address, function in sysfs["functions"].items():
            group = links_in(sysfs, function)["iommu_group"]
            assert links_in(sysfs, f"{group}/devices") == {address: function}


def test_a_function_has_the_files_that_libtpu_reads(sysfs):
    bars = {"accel": (0, 2), "vfio-dev": (0, 2, 4)}[sysfs["class"]]
    for function in sysfs["functions"].values():
        assert files_in(sysfs, function) == {
            *("vendor", "device", "subsystem_vendor", "subsystem_device", "revision", "class"),
            *("numa_node", "enable", "resource", *(f"resource{bar}" for bar in bars)),
            *("config", "irq", "modalias", "uevent"),
        }


def test_a_node_has_the_files_that_libtpu_reads(sysfs):
    wanted = {"dev", "uevent"}
    if sysfs["class"] == "accel":
        wanted |= {
            *("pci_address", "driver_version", "framework_version", "chip_model", "status"),
            *("reset_count", "write_open_count", "is_device_owned", "device_owner"),
            *("user_mem_ranges", "interrupt_counts", "bar_offsets", "bar_sizes"),
        }
    for node in sysfs["nodes"].values():
        assert files_in(sysfs, node) == wanted


def test_a_node_has_the_links_that_libtpu_reads(sysfs):
    for node in sysfs["nodes"].values():
        function = Path(node).parent.parent
        wanted = {"device": str(function), "subsystem": f"/sys/class/{sysfs['class']}"}
        if sysfs["class"] == "accel":
            wanted |= {function.name: str(function)}
        assert links_in(sysfs, node) == wanted


# Topology.


def topology(accelerator_type, bounds):
    return {
        "TPU_SKIP_MDS_QUERY": "true",
        "TPU_ACCELERATOR_TYPE": accelerator_type,
        "TPU_CHIPS_PER_HOST_BOUNDS": bounds,
        "TPU_HOST_BOUNDS": "1,1,1",
        "TPU_WORKER_ID": "0",
        "TPU_WORKER_HOSTNAMES": "localhost",
    }


def exported(devgate, **settings):
    lines = devgate.output("env", **settings).splitlines()
    return dict(line.split("=", 1) for line in lines if line.startswith("TPU_"))


@pytest.mark.parametrize(
    ("model", "count", "accelerator_type", "bounds"),
    [
        ("tpu-v4", 1, "v4-2", "1,1,1"),
        ("tpu-v5p", 4, "v5p-8", "2,2,1"),
        ("tpu-v5e", 8, "v5litepod-8", "2,4,1"),
    ],
)
def test_the_topology_is_exported(devgate, model, count, accelerator_type, bounds):
    assert exported(devgate, devices=[f"sim:{model}"] * count) == topology(accelerator_type, bounds)


def test_a_policy_overrides_the_topology(devgate):
    policy = """version = 1
        tpu-v5p.environment.4.TPU_CHIPS_PER_HOST_BOUNDS = "1,4,1"
        tpu-v5p.environment.any.TPU_WORKER_ID = "3"
    """
    wanted = topology("v5p-8", "1,4,1") | {"TPU_WORKER_ID": "3"}
    assert exported(devgate, devices=["sim:tpu-v5p"] * 4, policy=policy) == wanted


def test_the_topology_is_listed_over_grpc(daemon):
    import frontends

    sandbox = daemon.admin.create(*["sim:tpu-v5p"] * 4)
    listed = frontends.GrpcFrontend("/dev/vfio/vfio", sandbox.gate_socket).call("ListDevices")
    assert [device.profile for device in listed.devices] == ["tpu-v5p"] * 4
    assert dict(listed.environment) == topology("v5p-8", "2,2,1")
