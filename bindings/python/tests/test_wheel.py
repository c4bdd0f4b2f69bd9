"""The wheel that scripts/test-python built, alone in an empty folder."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support import blocks, count, eventually, states


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [folder / "bin/pip", "install", "--quiet", "--no-index", os.environ["GWHEALTH_WHEEL"]]
    subprocess.run(install, check=True)
    return folder / "bin"


def test_the_package_and_the_command_work(programs):
    assert (
        subprocess.check_output([programs / "python", "-c", blocks("python")[0]], text=True)
        == blocks("text")[0]
    )
    probe = subprocess.run([programs / "gwhealth", "probe", "--json"], capture_output=True)
    assert (probe.returncode, json.loads(probe.stdout)["recentErrorCount"]) == (2, 1)


def test_the_command_stops_cleanly_on_an_interrupt(programs):
    subprocess.run([programs / "gwhealth", "record", "decision", "--model", "a/b"], check=True)
    with subprocess.Popen([programs / "gwhealth", "record"], stdin=subprocess.PIPE, text=True) as command:
        print('{"type":"started","worker":"w"}', file=command.stdin, flush=True)
        eventually(lambda: count("workers") == 1)
        command.send_signal(signal.SIGINT)
        command.wait(60)
    assert states() == ["stopped"]


def test_it_is_typed_and_keeps_its_sqlite_to_itself(programs):
    [package] = programs.parent.glob("lib/*/site-packages/gwhealth")
    assert (package / "py.typed").exists()
    assert (package / "_native.pyi").exists()
    symbols = subprocess.check_output(["nm", "--dynamic", package / "_native.abi3.so"], text=True)
    assert "PyInit__native" in symbols
    assert "sqlite3_" not in symbols


def test_its_sqlite_has_the_wal_reset_fix(programs):
    program = """import gwhealth
with gwhealth.Recorder():
    print(gwhealth.Health().query("SELECT sqlite_version() AS version")[0]["version"])"""
    version = subprocess.check_output([programs / "python", "-c", program], text=True)
    assert tuple(map(int, version.split("."))) >= (3, 51, 3)
