"""The daemon's Prometheus metrics."""

import http.client
import json
import re
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, wait_until

MODEL = "sim:tpu-v4"
# In the counters file.
CALLS, OLD_SIZE, BY_RULE = 8, 40, 152
RULE = struct.Struct("<Q64s")

DENIED = """
import contextlib, fcntl
device = open("/dev/accel0", "r+b", buffering=0)
for _ in range(122):
    with contextlib.suppress(OSError):
        fcntl.ioctl(device, 0xdcff)
"""


@pytest.fixture
def serve(devgate, start_daemon):
    started = []

    def start(config=""):
        text = f"version = 1\n{config}\n[metrics]\nport = 0\n"
        daemon = start_daemon("--config", devgate.file("config.toml", text))
        daemon.port = int(re.search(r"http://127.0.0.1:(\d+)/", daemon.log.read_text())[1])
        started.append(daemon)
        return daemon

    yield start
    # The web server takes two seconds to stop, so only one test waits for that.
    for daemon in (daemon for daemon in started if daemon.process.poll() is None):
        for sandbox in daemon.admin.list():
            daemon.admin.destroy(sandbox.id)
        daemon.kill()


def scrape(daemon):
    connection = http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=TIMEOUT)
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    connection.close()
    samples = (line.rsplit(" ", 1) for line in lines if line.startswith("devgate_"))
    return {name.removeprefix("devgate_").replace('"', ""): float(value) for name, value in samples}


def named(metrics, prefix):
    return {name: value for name, value in metrics.items() if name.startswith(prefix)}


def tcp_listeners(pid):
    """The addresses that it listens on, as /proc spells them."""
    files = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path("/proc/net").glob("tcp*")
    rows = [row.split() for table in tables for row in table.read_text().splitlines()[1:]]
    return [row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in files]


def test_they_are_off_unless_configured_and_then_on_loopback(start_daemon, serve):
    plain = start_daemon()
    assert tcp_listeners(plain.process.pid) == []
    plain.stop()
    serving = serve()
    assert tcp_listeners(serving.process.pid) == ["0100007F"]
    serving.stop()


def test_sandboxes_that_ended_unseen_are_counted_even_with_no_audit_log(devgate, serve):
    daemon = serve()
    devgate.audit_log = "/dev/full"
    for runs in (1, 2):
        devgate.output(PYTHON, "-Sc", DENIED, options=["--tenant", "alice"])
        wait_until(lambda: not list((daemon.state / "sandboxes").iterdir()), "its folder to go")
        metrics = scrape(daemon)
        assert metrics["sandboxes"] == 0
        assert metrics["leases_total{tenant=alice}"] == runs
        assert metrics["calls_total{tenant=alice}"] == 123 * runs
        assert metrics["unrecorded_total{tenant=alice}"] == 123 * runs
        assert named(metrics, "denials") == {
            "denials_total{tenant=alice,rule=gate.unknown-ioctl}": 122 * runs
        }
        buckets = list(named(metrics, "call_duration_seconds_bucket").values())
        assert buckets == sorted(buckets)
        assert buckets[-1] == metrics["call_duration_seconds_count{tenant=alice}"] == 3 * runs
        assert metrics["call_duration_seconds_sum{tenant=alice}"] > 0


def test_pinned_bytes_and_digests_follow_a_live_sandbox(devgate, serve):
    import frontends
    import tpu

    site = devgate.file("site.toml", "version = 1\n")
    daemon = serve("policy = 'site.toml'")
    sandbox = daemon.admin.create(MODEL)
    labels = f"sandbox={sandbox.id},tenant=default"
    frontend = frontends.GrpcFrontend("/dev/accel0", sandbox.gate_socket)
    _, address = frontend.buffer(8192)
    tpu.Tpu(frontend).map_buffer(address, 8192, 0)
    before = scrape(daemon)
    assert before[f"pinned_bytes{{{labels}}}"] == 8192
    assert before[f"sandbox_info{{{labels},policy_digest={sandbox.policy_digest}}}"] == 1

    site.write_text("version = 1\ngasket.quota.descriptors = 3\n")
    digest = json.loads(devgate.tool("reload", "--json").stdout)["reload"]["policy_digest"]
    [revised] = daemon.admin.list()
    after = scrape(daemon)
    frontend.channel.close()
    assert named(before, "policy_info") != named(after, "policy_info")
    assert named(after, "policy_info") == {f"policy_info{{policy_digest={digest}}}": 1}
    assert revised.policy_digest != sandbox.policy_digest
    assert after[f"sandbox_info{{{labels},policy_digest={revised.policy_digest}}}"] == 1


def test_leased_and_quarantined_devices_are_shown(devgate, serve):
    daemon = serve(f"devices = ['{MODEL}', 'sim:tpu-v5e']\nmodel.'sim:tpu-v5e'.reset_fails = true")
    daemon.admin.create(MODEL)
    assert devgate.tool("reset", "sim:tpu-v5e").returncode == 1
    metrics = scrape(daemon)
    assert metrics["devices{state=leased}"] == metrics["devices{state=quarantined}"] == 1
    assert metrics["device_quarantined{device=sim:tpu-v5e#0,kind=tpu-v5e}"] == 1


def test_a_counters_file_is_not_trusted(serve):
    daemon = serve()
    sandbox = daemon.admin.create(MODEL)
    with (daemon.state / "sandboxes" / sandbox.id / "counters").open("r+b", buffering=0) as file:

        def scrape_after(offset, content):
            file.seek(offset)
            file.write(content)
            return scrape(daemon)

        for calls, total in ((10, 10), (3, 10), (12, 12)):
            metrics = scrape_after(CALLS, struct.pack("<Q", calls))
            assert metrics["calls_total{tenant=default}"] == total
        metrics = scrape_after(BY_RULE, RULE.pack(1, b'x"} 1\ndevgate_forged{a="'))
        assert named(metrics, "denials") == {"denials_total{tenant=default,rule=(other)}": 1}
        for turn in range(2, 6):
            rules = b"".join(RULE.pack(turn, b"r%d-%d" % (turn, slot)) for slot in range(48))
            denials = named(scrape_after(BY_RULE, rules), "denials")
        assert (len(denials), sum(denials.values())) == (128, 5 * 48)


def test_a_new_daemon_counts_from_its_start_and_reads_an_older_workers_file(serve):
    first = serve()
    counters = first.state / "sandboxes" / first.admin.create(MODEL).id / "counters"
    first.kill()
    with counters.open("r+b", buffering=0) as file:
        file.truncate(OLD_SIZE)
        file.write(struct.pack("<3Q", 1, 100, 50))
        daemon = serve()
        file.seek(CALLS)
        file.write(struct.pack("<2Q", 107, 52))
    metrics = scrape(daemon)
    assert metrics["calls_total{tenant=default}"] == 7
    assert named(metrics, "denials") == {"denials_total{tenant=default,rule=(other)}": 2}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("address = '127.0.0.1:1,2'", "config.toml:3:11: address: expected an IP address"),
        ("port = 65536", "config.toml:3:8: "),
        ("port = {taken}", "metrics: cannot listen on 127.0.0.1:"),
    ],
)
def test_a_faulty_address_is_named(devgate, setting, message):
    with socket.create_server(("127.0.0.1", 0)) as other:
        text = "version = 1\n[metrics]\n" + setting.format(taken=other.getsockname()[1])
        command = [devgate.stage / "tools/devgated", "--config", devgate.file("config.toml", text)]
        command += ["--socket", devgate.socket, "--state-dir", devgate.scratch / "state"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert message in result.stderr
    assert not devgate.socket.exists()
