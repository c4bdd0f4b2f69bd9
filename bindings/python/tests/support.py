import contextlib
import re
import subprocess
import time
from pathlib import Path

import gwhealth

PAGE = (Path(__file__).parents[3] / "docs/libraries.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def column(sql):
    return [next(iter(row.values())) for row in gwhealth.Health().query(sql)]


def count(rows):
    return column(f"SELECT count(*) FROM {rows}")[0]


def states():
    return column("SELECT state FROM workers ORDER BY started_at")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def shell(sql):
    """The stock shell, which is another process and another SQLite."""
    command = ["sqlite3", "-cmd", ".timeout 30000", gwhealth.default_path(), sql]
    return subprocess.check_output(command, text=True).strip()


@contextlib.contextmanager
def write_lock_held():
    command = ["sqlite3", "-cmd", ".timeout 30000", gwhealth.default_path()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        print("BEGIN IMMEDIATE; SELECT 'held';", file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "held\n"
        yield
