"""The Dockerfile's own install and start commands, in a clean environment. No container engine is used."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.gateway import TOKEN, said, served
from support.outside import ROOT, free_port, program

pytestmark = pytest.mark.slow


STEPS = re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def steps(kind):
    return [text for name, text in STEPS if name == kind]


@pytest.mark.anyio
@pytest.mark.timeout(600)
async def test_the_image_installs_and_serves_on_its_port(tmp_path):
    source, prefix, home = tmp_path / "source", tmp_path / "opt", tmp_path / "home"
    source.mkdir(), home.mkdir()
    for *names, target in (text.split() for text in steps("COPY") if not text.startswith("--from")):
        for name in names:
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    path = f"{Path(sys.base_prefix, 'bin')}{os.pathsep}{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    # Compiling every module is most of the time, and changes nothing that is tested here.
    build = os.environ | {"PATH": path, "EXTRAS": "", "PIP_COMPILE": "0"}
    # pip takes minutes over the dependencies. uv links them from its cache, and pip then finds them in place.
    uv = [program("uv"), "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, prefix], cwd=source, check=True)
    subprocess.run([*uv, "pip", "install", "--python", prefix, "-r", "pyproject.toml"], cwd=source, check=True)
    install = steps("RUN")[0].replace("/opt/pegboard", str(prefix))
    subprocess.run([program("sh"), "-c", install], cwd=source, env=build, check=True)
    shutil.rmtree(source)

    port, command = free_port(), json.loads(steps("ENTRYPOINT")[0])
    env = {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}", "HOME": str(home), "PORT": str(port)}
    unguarded = subprocess.run(command, env=env, capture_output=True, text=True, cwd=home, timeout=120)
    with served(home, "--toolkit", "math", "--stateless", command=command, env=env) as gateway:
        assert gateway.port == port and gateway.post(TOKEN, {"Host": "tools.run.test"}).status_code == 200
        async with gateway.host() as host:
            assert "42" in await said(host, "calculate", expression="6 * 7")

    assert unguarded.returncode == 1 and "PEGBOARD_TOKEN" in unguarded.stderr
    assert gateway.process.returncode == 0
    assert steps("USER")[-1] not in ("0", "root")
