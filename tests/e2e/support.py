"""What the tests of real gateways share."""

import socket
import subprocess
import time


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return value


def require_only_loopback():
    def is_up(interface):
        return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))

    interfaces = [name for _, name in socket.if_nameindex() if is_up(name)]
    assert interfaces == ["lo"], "run this through its script, in a network that has only loopback"
