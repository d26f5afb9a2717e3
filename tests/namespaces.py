"""Hosts for Ray to run on: network namespaces with no route out, since Ray looks outward itself.

`python -m tests.namespaces COMMAND ...` runs any command on such a host.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

# With a PID namespace too, every process on a host ends when its first one does.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
HEAD, SECOND = "10.77.0.1", "10.77.0.2"
INSIDE = [sys.executable, "-P", str(Path(__file__).resolve()), "--inside"]


@cache
def why_not():
    """None if hosts can be made here."""
    try:
        probe = subprocess.run(
            [*UNSHARE, *AS_ROOT, *INSIDE, "true"], capture_output=True, text=True
        )
    except OSError as error:
        return f"network namespaces cannot be made here: {error}"
    return f"network namespaces cannot be made here: {probe.stderr}" if probe.returncode else None


def run_isolated(command, variables=None, **options):
    """Ray's files and token get a folder of their own, with a path short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        own = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        variables = os.environ | own | (variables or {})
        return subprocess.run([*UNSHARE, *AS_ROOT, *INSIDE, *command], env=variables, **options)


@contextlib.contextmanager
def second_host(command):
    """From inside the first host: another, linked to it alone. Yields its `boot` and `kill`."""
    from pyroute2 import IPRoute

    host = subprocess.Popen([*UNSHARE, *INSIDE, "--linked", *command], stdin=subprocess.PIPE)
    try:
        while os.readlink(f"/proc/{host.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            assert host.poll() is None
        with IPRoute() as network:
            peer = {"ifname": "link", "net_ns_pid": host.pid}
            network.link("add", ifname="link", kind="veth", peer=peer)
            _bring_up(network, "link", HEAD)
            # The link goes when the second host does, and the first must keep its address.
            network.addr("add", index=1, address=HEAD, prefixlen=32)

        def boot():
            host.stdin.close()

        yield boot, host.kill
    finally:
        host.kill()
        host.wait()


def _bring_up(network, name, address=None):
    (index,) = network.link_lookup(ifname=name)
    if address:
        network.addr("add", index=index, address=address, prefixlen=24)
    network.link("set", index=index, state="up")


def _be_first_process(command):
    from pyroute2 import IPRoute

    with IPRoute() as network:
        assert not list(network.get_default_routes())
        _bring_up(network, "lo")
        if command[0] == "--linked":
            sys.stdin.read()
            _bring_up(network, "link", SECOND)
            command = command[1:]
    child = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != child.pid:  # orphans become ours
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        sys.exit(_be_first_process(sys.argv[2:]))
    sys.exit(why_not() or run_isolated(sys.argv[1:]).returncode)
