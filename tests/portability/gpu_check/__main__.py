"""Checks seedbed's CUDA code on this machine's GPUs, in at most five minutes.

This file carries the library and its tests. It needs NVIDIA's driver, and PyTorch with NumPy.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

MOST_SECONDS = 300

DESCRIBE = """
import importlib.metadata, sys, torch
if not torch.cuda.is_available():
    sys.exit("PyTorch sees no GPU. Copy this file to a machine that has one, or pass --mock.")
cards = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(f"seedbed {importlib.metadata.version('seedbed')}; PyTorch {torch.__version__}", end="; ")
print(f"Python {sys.version.split()[0]};", ", ".join(cards))
"""
TEST_INIT = """
import sys, pytest
sys.exit(pytest.main(["-q", "-rs", "tests/frameworks/test_torch_cuda.py"]))
"""
BENCHMARK = "import bench.gpu; print(bench.gpu.gpu.__doc__); bench.gpu.gpu({})"
SMALL_BENCHMARK = "[256, 256], 'transformer'"
MOCK_NOTICE = (
    "This is a mock driver, which runs the kernel's source on the CPU. It shows that the checks\n"
    "work, and says nothing of a card's bits, its speed or PyTorch's allocators."
)


class Checks:
    def __init__(self, folder: Path, is_mock: bool) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + MOST_SECONDS
        self.failed: list[str] = []
        self.prelude = "import mock_torch\n" if is_mock else ""
        # These would choose other tests, another library or another allocator.
        steering = re.compile(r"TEST_NAME|SEEDBED_.*|PYTEST_.*|PYTORCH_(CUDA_)?ALLOC_CONF")
        self.variables = {k: v for k, v in os.environ.items() if not steering.fullmatch(k)}
        self.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if is_mock:
            self.variables["LD_LIBRARY_PATH"] = str(folder / "mock")

    def python(self, program: str) -> list[str]:
        return [sys.executable, "-c", self.prelude + program]

    def program(self, name: str) -> list[str]:
        path = self.folder / "seedbed" / name
        path.chmod(0o755)  # which extracting does not restore
        return [str(path)]

    def run(self, command: list[str], **variables: str) -> tuple[bool, str]:
        """Whether it succeeded, and its output. A test program that skips has not."""
        try:
            result = subprocess.run(
                command,
                cwd=self.folder,
                env=self.variables | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired as late:
            return False, f"{(late.output or b'').decode(errors='replace')}\nThe time ran out."
        return result.returncode == 0, result.stdout.decode(errors="replace").rstrip()

    def check(self, name: str, command: list[str], shown: str, **variables: str) -> None:
        """Prints the lines of its output that match `shown`, or all of them if it fails."""
        start = time.monotonic()
        passed, output = self.run(command, **variables)
        print(f"{name:34} {'passed' if passed else 'FAILED'} {time.monotonic() - start:4.0f} s")
        for line in output.splitlines():
            if not passed or re.match(shown, line):
                print("   ", line)
        sys.stdout.flush()
        self.failed += [] if passed else [name]


def check_all(checks: Checks, is_mock: bool) -> int:
    has_gpu, description = checks.run(checks.python(DESCRIBE))
    print(description, MOCK_NOTICE if is_mock else "", sep="\n")
    if not has_gpu:
        return 2
    for name, suite in {"frozen digests": "frozen", "boxes": "boxes", "views": "views"}.items():
        checks.check(name, checks.program(f"test_device_{suite}"), r"\[ +SKIPPED")
    for name, allocator in {
        "init_": "",
        "init_, expandable segments": "expandable_segments:True",
        "init_, asynchronous allocator": "backend:cudaMallocAsync",
    }.items():
        command = checks.python(TEST_INIT)
        checks.check(name, command, r"SKIPPED|\d+ passed", PYTORCH_CUDA_ALLOC_CONF=allocator)
    benchmark = BENCHMARK.format(SMALL_BENCHMARK if is_mock else "")
    checks.check("benchmark", checks.python(benchmark), ".")
    print(f"FAILED: {'; '.join(checks.failed)}" if checks.failed else "Every check passed.")
    return int(bool(checks.failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mock", action="store_true", help="use a mock driver instead of a GPU")
    is_mock = parser.parse_args().mock
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(sys.argv[0]) as bundle:
        bundle.extractall(folder)
        return check_all(Checks(Path(folder), is_mock), is_mock)


sys.exit(main())
