"""What costly clients do to the others: a small request's latency, and a download's share."""

import http.client
import itertools
import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .product import NORMAL, Json, one_tensor
from .programs import daemon
from .serving import plan_url

MOST_MILLISECONDS = 20
LEAST_SHARE = 0.5
MOST_THREADS = 1.05  # of one; the kernel counts in hundredths of a second, and HTTP takes a little


def tensor(shape: list[int], init: Json | str, **more: object) -> Json:
    return {"tensors": [{"name": "w", "shape": shape, "init": init, **more}]}


def repeats(name: str, count: int, **more: object) -> Json:
    linear = {"name": "l", "type": "linear", "in": 1, "out": 1}
    return {
        "layers": [{"name": name, "type": "repeat", "count": count, "layers": [linear]}],
        **more,
    }


@dataclass(frozen=True)
class Costly:
    """A client that sends one request after another. No two share a plan or a seed."""

    target: str
    layout: Json
    curl_flags: tuple[str, ...] = ()


SLOW_RULES = repeats("a" * 900, 4000, rules=[{"match": "*" + "[a]" * 300 + ".*", "scale": 1}])
SPARSE_PART = {"slice": ":,1:", "init": {"type": "sparse", "sparsity": 0.5}}
CONVOLUTION = {"name": "c", "type": "conv", "out": 64, "kernel": [3, 3], "padding": 1}
DEEP_NETWORK = {
    "input": [64, 32, 32],
    "layers": [{"name": "b", "type": "repeat", "count": 8, "layers": [CONVOLUTION | {"in": 64}]}],
}
COSTLY = {
    "slow rules": Costly("/v1/resolve", SLOW_RULES),
    "slow rules, and leaves": Costly("/v1/resolve", SLOW_RULES, ("--max-time", "0.5")),
    "a million tensors": Costly("/v1/weights?tensor=h.0.l.bias", repeats("h", 500_000)),
    "a matrix at 1 MB/s": Costly(
        "/v1/weights", tensor([16384, 16384], "orthogonal"), ("--limit-rate", "1M")
    ),
    "a tall matrix": Costly("/v1/weights", tensor([32768, 2048], "orthogonal")),
    "a slice of many matrices": Costly(
        "/v1/weights?slice=:,0,0", tensor([10**6, 128, 128], "orthogonal", batch_axis=0)
    ),
    "1,024 overlapping parts": Costly(
        "/v1/weights", tensor([1 << 26, 3], NORMAL, parts=[SPARSE_PART] * 1024)
    ),
    "a slow probe": Costly("/v1/probe", DEEP_NETWORK),
}


@contextmanager
def beside(address: str, clients: list[Costly]) -> Iterator[None]:
    """Keeps the clients going. A 429 is tried again, and any other refusal is an error."""
    done, seeds, statuses = threading.Event(), itertools.count(1), set()

    def keep_asking(client: Costly) -> None:
        command = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--data-binary", "@-"]
        command += [*client.curl_flags, f"http://{address}{client.target}"]
        while not done.is_set():
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as curl:
                assert curl.stdin
                assert curl.stdout
                curl.stdin.write(json.dumps(client.layout | {"seed": next(seeds)}).encode())
                curl.stdin.close()
                while curl.poll() is None and not done.wait(0.05):
                    pass
                curl.kill()
                statuses.add(curl.stdout.read())

    threads = [threading.Thread(target=keep_asking, args=(client,)) for client in clients]
    for thread in threads:
        thread.start()
    try:
        time.sleep(1)
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    if refusals := statuses - {b"", b"000", b"100", b"200", b"429"}:
        raise RuntimeError(f"a costly client got {refusals}")


def small_request_p99(address: str, row: str) -> float:
    """In milliseconds, over a stored plan's rows and new layouts in turn, on new connections."""
    milliseconds = []
    for number in range(400):
        time.sleep(0.002)
        layout = one_tensor([1 << 14], NORMAL | {"mean": time.time() % 1})
        start = time.perf_counter()
        connection = http.client.HTTPConnection(address)
        connection.request(*(("GET", row) if number % 2 else ("POST", "/v1/weights", layout)))
        answer = connection.getresponse()
        answer.read()
        milliseconds.append((time.perf_counter() - start) * 1e3)
        connection.close()
        if answer.status != 200:
            raise RuntimeError(f"a small request got {answer.status}")
    return statistics.quantiles(milliseconds, n=100)[98]


def download_rate(url: str) -> float:
    """GB/s over two seconds of an endless download."""
    command = ["curl", "-s", "-o", "/dev/null", "-m", "2", "-w", "%{speed_download}", url]
    return float(subprocess.run(command, capture_output=True, check=False).stdout) / 1e9


def computing_threads(clients: list[Costly]) -> float:
    """The CPUs that a daemon with --threads 1 keeps busy in user mode. A second computing thread
    would find a CPU, and show. Sending is the kernel's time, and a thread that only waits for a CPU
    has none."""

    def user_seconds(pid: int) -> float:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]
        return int(ticks) / os.sysconf("SC_CLK_TCK")

    with daemon("--threads", "1") as (address, pid), beside(address, clients):
        start, before = time.monotonic(), user_seconds(pid)
        time.sleep(1)
        return (user_seconds(pid) - before) / (time.monotonic() - start)


def measure(name: str, clients: list[Costly]) -> None:
    with daemon() as (address, _):
        plan = plan_url(address, one_tensor([35_000_000, 1024], NORMAL))
        alone = download_rate(f"{plan}/weights")
        with beside(address, clients):
            p99 = small_request_p99(address, f"{plan}/tensors/w?slice=7")
            rate = download_rate(f"{plan}/weights")
    threads = computing_threads(clients)
    share = rate / (alone / (len(clients) + 1))
    is_met = p99 < MOST_MILLISECONDS and share >= LEAST_SHARE and threads <= MOST_THREADS
    print(
        f"  {len(clients)} x {name:26} p99 {p99:5.1f} ms;  {rate:5.2f} of {alone:5.2f} GB/s, "
        f"{share:5.2f} of its share;  {threads:4.2f} of 1 thread  "
        f"{'met' if is_met else 'MISSED'}",
        flush=True,
    )


def costly_clients() -> None:
    """beside costly clients: the goals are a small request's p99 under 20 ms, a download at
    half of its fair share, which is its rate alone divided among all the clients, and no more
    threads computing than --threads"""
    for name, client in COSTLY.items():
        for count in (1, 8):
            measure(name, [client] * count)
    measure("one of each", list(COSTLY.values()))
