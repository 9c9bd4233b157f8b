"""Starting servers and other programs, and what they cost."""

import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .product import COMMAND

NGINX_CONFIG = """
daemon off; worker_processes auto; pid nginx.pid; error_log stderr;
events {{ }}
http {{
    access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{ listen 127.0.0.1:{port} {ssl}; root .; {directives} }}
}}
"""
NGINX_TLS = "ssl; ssl_protocols TLSv1.3; ssl_certificate {keys}; ssl_certificate_key {keys}"


def cost(*command: str | Path) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    timing = ["/usr/bin/time", "-f", "%e %M", *command]
    result = subprocess.run(timing, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    seconds, kibibytes = result.stderr.split()[-2:]
    return float(seconds), int(kibibytes) / 1024


def mebibytes(pid: int, field: str = "VmHWM") -> float:
    """A running process's resident memory, by default at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


@contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def daemon(
    *flags: str, command: str | Path = COMMAND, store: str | None = None
) -> Iterator[tuple[str, int]]:
    """The daemon's host and port, and its process id."""
    with TemporaryDirectory() as empty:
        serve = ("serve", "--listen", "0", "--store", store or empty, "--no-log")
        with running(command, *serve, *flags) as process:
            assert process.stderr
            yield re.findall(r"https?://(\S+)", process.stderr.readline())[0], process.pid


@contextmanager
def nginx(folder: str, directives: str = "", keys: str | None = None) -> Iterator[str]:
    """The URL at which nginx serves a folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ssl = NGINX_TLS.format(keys=keys) if keys else ""
    config = NGINX_CONFIG.format(port=port, ssl=ssl, directives=directives)
    Path(folder).chmod(0o755)
    Path(folder, "nginx.conf").write_text(config)
    with running("/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"):
        time.sleep(0.5)
        yield f"{'https' if keys else 'http'}://127.0.0.1:{port}"
