"""Writing on what clusters mount, and what a file keeps of the one that it replaces."""

import ctypes
import json
import mmap
import os
import signal
import stat
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from daemons import wait_for
from folders import contents, saved, seedbed
from harness import ROOT, SEEDBED, TIMEOUT_SECONDS, generate, layout_of, normal, run, tensor
from stores import ask, created, small_layout

BLOCKS = small_layout(3_300_000)  # three whole blocks, and a rest
SHARDS = layout_of(*(tensor(f"w{i}", [1000], normal()) for i in range(8)))
LOCKLESS = ["noflock", "localflock"]


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    """The variables that make a program see such a file system."""
    library = tmp_path_factory.mktemp("preload") / "file_systems.so"
    source = ROOT / "tests/support/file_systems.c"
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library)
    return lambda words: {"LD_PRELOAD": str(library), "FILE_SYSTEM": words}


def together(variables, *runs):
    """The exit statuses of runs of `generate` that start at once."""
    commands = [[SEEDBED, "generate", *map(str, each)] for each in runs]
    processes = [subprocess.Popen(each, env=os.environ | variables) for each in commands]
    return [process.wait(TIMEOUT_SECONDS) for process in processes]


@pytest.mark.parametrize("words", ["", "noflock nodirsync nofallocate", "nodirect", "fakedirect"])
def test_the_command_writes_the_same_bytes_on_each(scratch, mounted, words):
    layout = saved(BLOCKS, scratch / "layout.json")
    (scratch / "out").mkdir()

    assert together(mounted(words), [layout, "-o", scratch / "out/w.safetensors"]) == [0]

    assert contents(scratch / "out") == {"w.safetensors": generate(BLOCKS)}


@pytest.mark.parametrize("words", ["nodirsync nofallocate", "nodirect", "fakedirect", "localflock"])
def test_the_store_writes_and_checks_a_file_on_each(start_daemon, mounted, words):
    daemon = start_daemon(**mounted(words))

    path = Path(created(daemon, "POST", "/v1/files", BLOCKS)["path"])
    with path.open("rb") as file:
        created(daemon, "POST", "/v1/files", BLOCKS)

        assert os.path.samestat(os.fstat(file.fileno()), path.stat())
        assert file.read() == generate(BLOCKS)


@pytest.mark.parametrize("size", [0, 1, (4 << 20) - 1, 4 << 20, (4 << 20) + 1, 36 << 20])
def test_a_file_may_end_anywhere_in_a_block(scratch, size):
    layout = layout_of(
        tensor("w", [size // 4], normal()), tensor("b", [size % 4], "ones", dtype="u8")
    )
    generate(layout, scratch / "w.raw")

    assert (scratch / "w.raw").read_bytes() == generate(layout, format="raw")
    (scratch / "w.raw").unlink()


def cached_pages(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        pages = ctypes.create_string_buffer(-(-len(mapped) // mmap.PAGESIZE))
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(len(mapped)), pages) == 0
        return sum(page & 1 for page in pages.raw)


@pytest.mark.parametrize("words", ["", "nodirect"])
def test_whole_blocks_stay_out_of_the_page_cache(mounted, words):
    """In the build folder, since /tmp may be nothing but page cache."""
    path = SEEDBED.with_name(f"uncached-{os.getpid()}.safetensors")
    try:
        seedbed(
            "generate",
            "-",
            "-o",
            path,
            "--threads=2",
            input=json.dumps(BLOCKS),
            env=os.environ | mounted(words),
        )
        assert cached_pages(path) * mmap.PAGESIZE < 4 << 20
    finally:
        path.unlink()


def test_a_write_that_fails_in_the_background_leaves_the_old_file(scratch, mounted):
    layout = saved(BLOCKS, scratch / "layout.json")
    (scratch / "w").write_text("old")

    failed = seedbed(
        "generate", layout, "-o", scratch / "w", status=1, env=os.environ | mounted("badsector")
    )

    assert "Input/output error" in failed.stderr
    assert contents(scratch) == {"layout.json": layout.read_bytes(), "w": b"old"}


@pytest.mark.parametrize("words", [*LOCKLESS, "localflock nolink"])
def test_tasks_share_a_folder_without_locks(scratch, mounted, words):
    flags = [saved(SHARDS, scratch / "layout.json"), "--shard-size=5kB", "-o"]
    seedbed("generate", *flags, scratch / "alone")

    runs = ([*flags, scratch / "out", f"--part={i}/8"] for i in range(8))
    assert together(mounted(words), *runs) == [0] * 8

    assert contents(scratch / "out") == contents(scratch / "alone")


@pytest.mark.parametrize("words", LOCKLESS)
def test_one_of_several_seeds_gets_a_folder_without_locks(scratch, mounted, words):
    flags = [saved(SHARDS, scratch / "layout.json"), "--shard-size=10kB", "-o", scratch / "out"]

    statuses = together(mounted(words), *([*flags, f"--seed={seed}"] for seed in range(4)))

    assert sorted(statuses) == [0, 2, 2, 2]
    assert f"seed {statuses.index(0)}" in seedbed("verify", scratch / "out").stdout


@pytest.mark.parametrize("words", LOCKLESS)
def test_writers_of_one_file_all_succeed_without_locks(scratch, mounted, words):
    flags = [saved(SHARDS, scratch / "layout.json"), "-o", scratch / "w"]

    assert together(mounted(words), *([*flags, f"--seed={seed}"] for seed in range(6))) == [0] * 6

    assert contents(scratch).keys() == {"layout.json", "w"}
    seedbed("verify", scratch / "w")


@pytest.mark.parametrize("words", ["", *LOCKLESS])
def test_the_next_run_removes_what_killed_ones_left(scratch, mounted, words):
    variables = os.environ | mounted(words) | {"SEEDBED_KERNEL": "portable"}
    slow = saved(small_layout(1 << 26), scratch / "slow.json")

    def drafts():
        return set(scratch.glob(".w.*.seedbed-draft"))

    def end_a_run(how):
        before = drafts()
        with subprocess.Popen(
            [SEEDBED, "generate", slow, "-o", scratch / "w"], env=variables
        ) as run:
            wait_for(lambda: any(path.stat().st_size for path in drafts() - before))
            run.send_signal(how)
        return drafts() - before

    (long_idle,) = end_a_run(signal.SIGKILL)
    os.utime(long_idle, (0, time.time() - 3600))
    recent = end_a_run(signal.SIGKILL)
    end_a_run(signal.SIGTERM)
    assert drafts() == recent != set()  # its writer might be at work on another host

    seedbed("generate", slow, "--slice=:4", "-o", scratch / "w", env=variables)
    assert contents(scratch).keys() == {"slow.json", "w"}


def test_a_store_without_locks_serves_and_says_why_it_cannot_write(start_daemon, mounted):
    plan = created(start_daemon(), "POST", "/v1/plans", small_layout(5))["id"]
    daemon = start_daemon(**mounted("noflock"))

    assert ask(daemon, "GET", f"/v1/plans/{plan}/weights")[2] == generate(small_layout(5))
    status, _, body = ask(daemon, "POST", "/v1/files", small_layout(5))
    assert (status, b"needs locks" in body) == (500, True)


def edition(number):
    return {"layout": small_layout(3), "files": {"extra": str(number)}}


def test_no_edition_is_lost_where_locks_do_not_reach_across_hosts(start_daemon, mounted, scratch):
    hosts = [start_daemon(**mounted("localflock")) for _ in range(3)]

    def publish(number):
        return created(hosts[number % 3], "PUT", "/v1/models/lab/m", edition(number))["commit"]

    with ThreadPoolExecutor(6) as pool:
        commits = list(pool.map(publish, range(12)))

    for number, commit in enumerate(commits):
        assert ask(hosts[0], "GET", f"/lab/m/resolve/{commit}/extra")[2] == b"%d" % number
    assert contents(scratch / "store/v1/changes") == {}


def test_a_publisher_that_stalls_loses_its_turn_and_harms_nothing(start_daemon, mounted, scratch):
    stalled = start_daemon(**mounted("localflock"), HELD_BY=str(scratch / "hold"))
    other = start_daemon(**mounted("localflock"))
    (scratch / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(ask, stalled, "PUT", "/v1/models/lab/m", edition(1))
        wait_for(lambda: list(scratch.glob("store/v1/models/.*.*.*.seedbed-draft")))
        (marker,) = scratch.glob("store/v1/changes/*.turn")
        os.utime(marker, (0, time.time() - 3600))

        created(other, "PUT", "/v1/models/lab/m", edition(2))
        (scratch / "hold").unlink()
        status, _, body = late.result()

    assert (status, b"another host took its turn" in body) == (500, True)
    assert ask(stalled, "GET", "/lab/m/resolve/main/extra")[2] == b"2"
    assert len(contents(scratch / "store/v1/editions")) == 1


def test_replacing_keeps_owner_group_and_access_list(scratch):
    """Any user can keep a list and a group of their own. Only root can give a file away."""
    path = scratch / "w"
    path.write_text("old")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    else:
        os.chown(path, -1, max(os.getgroups(), default=os.getegid()))
    nobody = 0xFFFFFFFF
    rows = [(1, 6, nobody), (2, 4, 4321), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *row) for row in rows)
    os.setxattr(path, "system.posix_acl_access", acl)
    old = path.stat()

    generate(small_layout(5), path)

    new = path.stat()
    assert new.st_ino != old.st_ino
    assert (new.st_uid, new.st_gid, stat.S_IMODE(new.st_mode)) == (old.st_uid, old.st_gid, 0o640)
    assert os.getxattr(path, "system.posix_acl_access") == acl
