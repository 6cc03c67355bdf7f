"""The archive of `tools/test-gpu --pack` must run from wherever it is unpacked."""

import subprocess

import pytest
from support import BUILD, ROOT, TIMEOUT


def output_of(*command, **how):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT, **how)


@pytest.mark.root
@pytest.mark.release_only
def test_the_packed_programs_run_a_sandbox_with_their_own_libraries(scratch):
    output_of(ROOT / "tools/test-gpu", "--pack", "gpu.tar.gz", "--build", BUILD, cwd=scratch)
    output_of("tar", "--extract", "--file", "gpu.tar.gz", cwd=scratch)
    programs = scratch / "devgate-gpu/programs"

    assert "torch-train" in output_of(scratch / "devgate-gpu/tools/test-gpu", "--help")
    assert f"=> {programs}/libseccomp.so" in output_of("ldd", programs / "devgate-worker")
    run = [programs / "devgate", "run", "--device", "sim:tpu-v4", "--audit", scratch / "audit"]
    listed = output_of(*run, "--", "/bin/ls", "/dev/accel0", env={"PATH": str(programs)})
    assert listed == "/dev/accel0\n"
