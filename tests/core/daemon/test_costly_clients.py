"""No client stalls another, and its work stops when it leaves. bench/contention.py has the times.

The daemon has one thread, and the costly work would take minutes. So an answer that comes while
that work is unfinished has had a turn in the middle of it."""

import http.client
import json
import os
import re
import select
import socket
from contextlib import closing
from pathlib import Path

import pytest
from daemons import wait_for
from harness import conv, generate, layout_of, linear, normal, repeat, tensor

SMALL = layout_of(tensor("w", [1 << 18], normal()))
NETWORK = {"input": [4], "layers": [linear("fc")]}
SPARSE_PART = {"slice": ":,1:", "init": {"type": "sparse", "sparsity": 0.5}}
SLOW_RULES = {
    "layers": [repeat("a" * 900, 20000, linear("l", 1, 1))],
    "rules": [{"match": "*" + "[a]" * 300 + ".*", "scale": 1}] * 10,
}
SLOW_NETWORK = {
    "input": [128, 8, 8],
    "layers": [repeat("b", 40, conv("c", 128, 128, 7, padding=3))],
}
COSTLY = {
    "slow rules": ("/v1/resolve", SLOW_RULES),
    "a tall matrix": ("/v1/weights?slice=0", layout_of(tensor("w", [16385, 8192], "orthogonal"))),
    "a slice of many matrices": (
        "/v1/weights?slice=:,0,0",
        layout_of(tensor("w", [10**6, 128, 128], "orthogonal", batch_axis=0)),
    ),
    "a slow probe": ("/v1/probe", SLOW_NETWORK),
    "a slow calibration": ("/v1/calibrate", SLOW_NETWORK),
}


def send(daemon, method, target, layout=None):
    connection = http.client.HTTPConnection("127.0.0.1", daemon.port)
    connection.request(method, target, layout and json.dumps(layout))
    return connection


def ask(daemon, *request):
    with closing(send(daemon, *request)) as connection:
        answer = connection.getresponse()
        return answer.status, answer.read()


def metric(daemon, name):
    return float(
        re.search(rf"\nseedbed_{name} (.*)", ask(daemon, "GET", "/metrics")[1].decode())[1]
    )


@pytest.mark.parametrize("name", COSTLY)
def test_costly_work_is_a_job_that_stalls_nobody_and_stops_with_its_client(start_daemon, name):
    daemon = start_daemon("--threads", "1", "--max-jobs", "3")
    target, layout = COSTLY[name]
    costly = [send(daemon, "POST", target, layout | {"seed": seed}) for seed in range(2)]
    wait_for(lambda: metric(daemon, "jobs") == 2 and metric(daemon, "threads_queued") == 1)

    assert ask(daemon, "POST", "/v1/weights", SMALL) == (200, generate(SMALL))
    assert ask(daemon, "POST", "/v1/probe", NETWORK)[0] == 200
    wait_for(lambda: metric(daemon, "requests_in_flight") == 2)
    assert metric(daemon, "queued_seconds_total") > 0

    for connection in costly:
        connection.close()
    wait_for(lambda: metric(daemon, "requests_in_flight") + metric(daemon, "jobs") == 0)
    ends = wait_for(lambda: [e for e in daemon.events() if e.get("cut") or e["status"] != 200][1:])
    assert ends[0].get("code") == "cancelled" or ends[0]["sent"] < ends[0]["length"]


def test_a_short_layout_with_many_tensors_is_a_job(start_daemon):
    daemon = start_daemon("--max-jobs", "1")
    with closing(send(daemon, "POST", "/v1/probe", SLOW_NETWORK)):
        wait_for(lambda: metric(daemon, "jobs") == 1)
        layout = {"layers": [repeat("h", 500_000, linear("l"))]}
        status, body = ask(daemon, "POST", "/v1/weights?tensor=h.0.l.bias", layout)

    assert (status, json.loads(body)["code"]) == (429, "busy")


def test_overlapping_parts_stall_nobody(start_daemon):
    daemon = start_daemon("--threads", "1")
    layout = layout_of(tensor("w", [1 << 26, 3], normal(), parts=[SPARSE_PART] * 1024))
    with closing(send(daemon, "POST", "/v1/weights", layout)) as costly:
        answer = costly.getresponse()
        answer.read(1 << 20)

        assert ask(daemon, "POST", "/v1/weights", SMALL) == (200, generate(SMALL))


def test_a_stalled_reader_gives_its_matrix_room_up_and_still_gets_its_bytes(start_daemon):
    """The cache has room for one."""
    daemon = start_daemon("--cache-size", "48MiB")
    layout = layout_of(tensor("w", [2048, 2048], "orthogonal"))
    with closing(send(daemon, "POST", "/v1/weights?seed=1&format=raw", layout)) as stalled:
        answer = stalled.getresponse()
        start = answer.read(4096)
        other = "/v1/weights?seed=2&slice=0&format=raw"
        row = wait_for(lambda: (got := ask(daemon, "POST", other, layout))[0] != 429 and got)
        start += answer.read(3 << 20)

    assert row == (200, generate(layout, seed=2, slice="0", format="raw"))
    assert start == generate(layout, seed=1, slice=":385", format="raw")[: len(start)]


def test_a_plan_that_one_daemon_has_deleted_is_gone_for_another_at_once(start_daemon):
    reader, remover = start_daemon(), start_daemon()
    for _ in range(20):
        plan = "/v1/plans/" + json.loads(ask(remover, "POST", "/v1/plans", NETWORK)[1])["id"]
        with closing(send(remover, "DELETE", plan)) as removal:
            while not select.select([removal.sock], [], [], 0)[0]:
                ask(reader, "HEAD", f"{plan}/weights")
            assert ask(reader, "HEAD", f"{plan}/weights")[0] == 404


def test_a_client_that_closes_its_sending_half_gets_its_download(start_daemon):
    daemon = start_daemon()
    layout = layout_of(tensor("w", [1 << 22], normal()))
    with closing(send(daemon, "POST", "/v1/weights", layout)) as connection:
        answer = connection.getresponse()
        connection.sock.shutdown(socket.SHUT_WR)
        later = metric(daemon, "requests_in_flight")

        assert (later, answer.read()) == (1, generate(layout))


@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}])
def test_openmps_binding_leaves_every_thread_all_the_cpus(start_daemon, binding):
    daemon = start_daemon("--threads", "3", **binding)
    with closing(send(daemon, "POST", "/v1/weights", SMALL)) as connection:
        connection.getresponse().read()
        threads = [int(path.name) for path in Path(f"/proc/{daemon.process.pid}/task").iterdir()]

        wait_for(lambda: all(os.sched_getaffinity(t) == os.sched_getaffinity(0) for t in threads))
