"""The Hub's real clients, against the daemon and against nginx with the same files in memory."""

import json
import os
import shutil
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from .product import ROOT, Json
from .programs import daemon, nginx
from .turns import in_turns, timed

NAME, REVISION = "lab/model", "seed-42"

GPT2: Json = {
    "layout": json.loads((ROOT / "examples/gpt2.json").read_bytes()),
    "files": {"config.json": (ROOT / "tests/data/models/gpt2.config.json").read_text()},
}
EXPERT: Json = {"name": "gate_proj", "type": "linear", "in": 32, "out": 32}
EXPERTS: Json = {
    "layout": {"layers": [{"name": "e", "type": "repeat", "count": 70_000, "layers": [EXPERT]}]},
    "shard_size": 50_000_000,
}

# nginx's own ETags would be equal for shards of one size, which the client takes for one file.
HUB_HEADERS = """
    etag off; add_header ETag '"$request_id"'; add_header X-Repo-Commit {commit} always;
    add_header X-Error-Code EntryNotFound always; log_not_found off;
"""


def copy_routes(folder: Path, hub: str) -> str:
    """Saves each answer that the clients need under its URL's path, and gives the commit."""

    def copy(path: str) -> Path:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(f"{hub}/{path}", folder / path)
        return folder / path

    info = json.loads(copy(f"api/models/{NAME}/revision/{REVISION}").read_bytes())
    commit: str = info["sha"]
    copy(f"api/models/{NAME}/tree/{commit}")
    for file in info["siblings"]:
        copy(f"{NAME}/resolve/{commit}/{file['rfilename']}")
    return commit


@contextmanager
def static_mirror(hub: str) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        headers = HUB_HEADERS.format(commit=copy_routes(Path(folder), hub))
        with nginx(folder, headers) as url:
            yield url


def point_at(endpoint: str, home: str) -> None:
    os.environ.pop("HF_HUB_OFFLINE", None)
    os.environ.update(HF_ENDPOINT=endpoint, HF_HOME=home, HF_HUB_CACHE=f"{home}/hub")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.update(DISABLE_SAFETENSORS_CONVERSION="1", no_proxy="*")


# These two import late, since the clients read the endpoint as they are imported.


def snapshot_download() -> None:
    import huggingface_hub

    huggingface_hub.snapshot_download(NAME, revision=REVISION)


def from_pretrained() -> None:
    import transformers

    transformers.GPT2LMHeadModel.from_pretrained(NAME, revision=REVISION)


def run_in(client: ProcessPoolExecutor, job: Callable[[], None]) -> None:
    client.submit(job).result()


def compare(label: str, model: Json, *jobs: Callable[[], None]) -> None:
    with ExitStack() as stack:
        hub = f"http://{stack.enter_context(daemon())[0]}"
        put = urllib.request.Request(
            f"{hub}/v1/models/{NAME}", json.dumps(model).encode(), method="PUT"
        )
        with urllib.request.urlopen(put) as answer:
            size = sum(file["bytes"] for file in json.load(answer)["files"])
        home = stack.enter_context(TemporaryDirectory(dir="/dev/shm"))
        endpoints = {label: hub, "nginx": stack.enter_context(static_mirror(hub))}
        os.sync()
        clients = {
            name: stack.enter_context(
                ProcessPoolExecutor(1, get_context("spawn"), point_at, (endpoint, home))
            )
            for name, endpoint in endpoints.items()
        }
        empty_cache = partial(shutil.rmtree, f"{home}/hub", ignore_errors=True)
        for job in jobs:
            contenders = {
                f"{job.__name__}, {name}": timed(
                    size / 1e9, partial(run_in, client, job), before=empty_cache
                )
                for name, client in clients.items()
            }
            ours, peer = contenders
            in_turns("GB/s", contenders, rounds=5).report(ours, peer)


def hub_clients() -> None:
    """The Hub's clients, into an empty cache in memory: GPT-2, and 140,000 tensors in shards"""
    compare("GPT-2", GPT2, snapshot_download, from_pretrained)
    compare("experts", EXPERTS, snapshot_download)
