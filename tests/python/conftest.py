import os
import re
import subprocess

import pytest
from harness import ROOT, SEEDBED, TIMEOUT_SECONDS

# Set before any test module is imported, since the libraries read their variables only then.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["KERAS_BACKEND"] = "jax"  # on PyTorch, its truncated normal can leave its bounds
os.environ["no_proxy"] = "*"
os.environ["SEEDBED_LIBRARY"] = str(SEEDBED.with_name("libseedbed.so"))
os.environ["PYTHONPATH"] = str(ROOT / "python")  # for the programs that tests start


def pytest_sessionstart():
    if not SEEDBED.is_file():
        raise pytest.UsageError(f"{SEEDBED} is missing: run ./dev build, or set SEEDBED")


@pytest.fixture
def scratch(tmp_path):
    """A folder whose weights go with the test, since pytest would keep gigabytes of them."""
    yield tmp_path
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()


@pytest.fixture
def daemon(scratch):
    """The URL of a daemon with an empty store."""
    command = [SEEDBED, "serve", "--listen", "127.0.0.1:0", "--store", scratch / "store"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url, line
            yield url[0]
            process.terminate()
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()
