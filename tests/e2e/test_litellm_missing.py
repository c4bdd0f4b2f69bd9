"""Whatever a new LiteLLM lacks, the proxy starts and serves, and gwhealth says that it cannot work."""

import json
import re
import subprocess
import sys
from pathlib import Path

import gwhealth
from litellm_proxy import ENVIRONMENT, TOKEN
from mock_provider import MockProvider
from support import require_only_loopback


def test_no_missing_name_stops_the_proxy(tmp_path):
    require_only_loopback()
    environment = ENVIRONMENT | {"HOME": str(tmp_path), "GWHEALTH_TOKEN": TOKEN}
    del environment["LITELLM_MASTER_KEY"]
    with MockProvider() as mock:
        command = [sys.executable, Path(__file__).with_name("litellm_without.py"), mock.url]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert outcomes.pop("") == {
        "statuses": ["pong", "pong", 400],
        "is_served": True,
        "told": [],
        "logged": [],
    }
    for name, outcome in outcomes.items():
        missing = f"{name.rpartition(':')[2].rpartition('.')[2]} is missing"
        assert outcome["statuses"] == ["pong", "pong", 400], name
        assert missing in str(outcome["logged"]), name
        # Without the app there is no route, but the store still tells every reader.
        assert missing in str(outcome["told"]) if outcome["is_served"] else outcome["told"], name


def test_only_one_module_looks_litellm_up():
    """So the test above takes each name from everything that could use it."""
    for file in Path(gwhealth.__file__).parent.rglob("*.py"):
        assert not re.search(r"^\s*(from|import) litellm\b", file.read_text(), re.M), file
