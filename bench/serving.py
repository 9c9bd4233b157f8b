"""The daemon beside nginx, both on loopback."""

import http.client
import json
import os
import re
import ssl
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from .product import COMMAND, NORMAL, ROOT, generate, one_tensor
from .programs import cost, daemon, mebibytes, nginx, running
from .turns import Contender, in_turns


@contextmanager
def pinned(core: int | None) -> Iterator[None]:
    """The programs that start meanwhile keep to the core with this index, unless it is None."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores if core is None else [cores[core]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def self_signed() -> Iterator[str]:
    """The path of a key with its certificate."""
    with TemporaryDirectory() as folder:
        keys = f"{folder}/keys.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
        flags = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", keys, "-out", keys]
        subprocess.run([*command.split(), *flags], capture_output=True, check=True)
        yield keys


@contextmanager
def from_nginx(layout: bytes, *flags: str, keys: str | None = None) -> Iterator[str]:
    """The URL at which nginx serves a layout's file from the page cache."""
    with TemporaryDirectory() as folder:
        generate(layout, *flags, output=f"{folder}/file")
        with nginx(folder, keys=keys) as url:
            yield f"{url}/file"


def plan_url(address: str, layout: bytes, keys: str | None = None) -> str:
    plans = f"{'https' if keys else 'http'}://{address}/v1/plans"
    context = ssl.create_default_context(cafile=keys) if keys else None
    with urllib.request.urlopen(plans, layout, context=context) as answer:
        return f"{plans}/{json.load(answer)['id']}"


def curl(url: str, keys: str | None = None) -> Contender:
    command = ["curl", "-sf", "-o", "/dev/null", "-w", "%{speed_download}", url]
    command += ["--cacert", keys] if keys else []
    return lambda: float(subprocess.check_output(command)) / 1e9


def wrk(url: str) -> Contender:
    def run() -> float:
        report = subprocess.check_output(["wrk", "-t1", "-c64", "-d2s", url], text=True)
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(report)
        return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0]) / 1e3

    return run


def download() -> None:
    """one download of GPT-2 by curl: the goal is either of the two"""
    layout = (ROOT / "examples/gpt2.json").read_bytes()
    with daemon() as (address, _), from_nginx(layout) as stored:
        contenders = {
            "GPT-2, computed": curl(f"{plan_url(address, layout)}/weights"),
            "constant bytes": curl(
                f"{plan_url(address, one_tensor([124 << 20], 'zeros'))}/weights"
            ),
            "nginx, page cache": curl(stored),
        }
        rates = in_turns("GB/s", contenders, rounds=21)
    rates.report("GPT-2, computed", "nginx, page cache", 2)
    rates.report("GPT-2, computed", "constant bytes", 0.9)


def download_beside_nginx(goal: float, rounds: int, keys: str | None, *, is_pinned: bool) -> None:
    layout = (ROOT / "examples/gpt2.json").read_bytes()
    flags = ("--tls-cert", keys, "--tls-key", keys) if keys else ()
    name = "a core each" if is_pinned else "on shared cores"
    with ExitStack() as servers:
        with pinned(0 if is_pinned else None):
            address, _ = servers.enter_context(daemon(*flags))
            stored = servers.enter_context(from_nginx(layout, keys=keys))
        computed = f"{plan_url(address, layout, keys)}/weights"
        with pinned(-1 if is_pinned else None):
            contenders = {name: curl(computed, keys), "nginx, page cache": curl(stored, keys)}
            in_turns("GB/s", contenders, rounds).report(name, "nginx, page cache", goal)


def pinned_download() -> None:
    """one download of GPT-2, with curl and the server on a core each, as on two machines"""
    download_beside_nginx(2, 21, None, is_pinned=True)


def tls_download() -> None:
    """one download of GPT-2 over TLS 1.3, by curl"""
    with self_signed() as keys:
        for is_pinned in (False, True):
            download_beside_nginx(1.2, 7, keys, is_pinned=is_pinned)


def small_requests() -> None:
    """4 KiB requests on 64 connections, by wrk"""
    layout = one_tensor([50257, 1024], NORMAL)
    with daemon() as (address, _), from_nginx(layout, "--slice", "7", "--format", "raw") as stored:
        row = f"{plan_url(address, layout)}/tensors/w?slice=7"
        rates = in_turns("k/s", {"a row, computed": wrk(row), "nginx": wrk(stored)}, rounds=5)
    rates.report("a row, computed", "nginx", 0.5)


def against_baseline() -> None:
    """one download and 4 KiB requests, beside the build of seedbed that BASELINE names"""
    if "BASELINE" not in os.environ:
        print("  Skipped: BASELINE is not set.")
        return
    gpt2, table = (ROOT / "examples/gpt2.json").read_bytes(), one_tensor([50257, 1024], NORMAL)
    with daemon() as (ours, _), daemon(command=os.environ["BASELINE"]) as (theirs, _):
        builds = {"this build": ours, "the baseline": theirs}
        whole = {name: curl(f"{plan_url(at, gpt2)}/weights") for name, at in builds.items()}
        in_turns("GB/s", whole, rounds=101).report("this build", "the baseline", 1)
        rows = {
            name: wrk(f"{plan_url(at, table)}/tensors/w?slice=7") for name, at in builds.items()
        }
        in_turns("k/s", rows, rounds=5).report("this build", "the baseline", 1)


def latencies(address: str, url: str) -> str:
    connection = http.client.HTTPConnection(address)
    milliseconds = []
    for _ in range(500):
        time.sleep(0.002)
        start = time.perf_counter()
        connection.request("GET", url.removeprefix(f"http://{address}"))
        connection.getresponse().read()
        milliseconds.append((time.perf_counter() - start) * 1e3)
    percentiles = statistics.quantiles(milliseconds, n=100)
    return f"median {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms"


def fairness() -> None:
    """other requests, alone and during a 140 GB download"""
    with daemon() as (address, _):
        plan = plan_url(address, one_tensor([35_000_000, 1024], NORMAL))
        urls = {"health check": "/healthz", "4 KiB": f"{plan}/tensors/w?slice=7"}
        alone = {name: latencies(address, url) for name, url in urls.items()}
        with running("curl", "-s", "-o", "/dev/null", f"{plan}/weights"):
            for name, url in urls.items():
                print(f"  {name:13} alone: {alone[name]};  during: {latencies(address, url)}")


def memory() -> None:
    """peak resident memory while streaming Llama-3-8B (16 GB); the goal is 64 MiB"""
    layout = ROOT / "examples/llama-3-8b.json"
    with daemon() as (address, pid):
        rate = curl(f"{plan_url(address, layout.read_bytes())}/weights")()
        print(f"  daemon   {mebibytes(pid):.1f} MiB, at {rate:.2f} GB/s")
    seconds, peak = cost(COMMAND, "generate", layout, "-o", "/dev/null")
    print(f"  command  {peak:.1f} MiB, in {seconds:.1f} s")
