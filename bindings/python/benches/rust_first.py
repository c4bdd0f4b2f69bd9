"""Times `/v1/messages` behind LiteLLM's Rust gateway, with no callback, an empty one and gwhealth."""

import statistics
import tempfile
import time
from pathlib import Path

from litellm_gateway import model_entry
from litellm_proxy import Proxy
from mock_provider import MockProvider

REQUESTS = 200
EMPTY = "from litellm.integrations.custom_logger import CustomLogger\ncallback = CustomLogger()\n"


def measure(folder: Path, mock: MockProvider, callbacks: list[str]) -> None:
    (folder / "empty.py").write_text(EMPTY)
    config = {
        "model_list": [model_entry(mock, "claude", "good", "anthropic")],
        # The Rust gateway answers only callers whose key it can check.
        "general_settings": {"master_key": "os.environ/LITELLM_MASTER_KEY"},
        "litellm_settings": {"callbacks": callbacks},
    }
    with Proxy(folder, config, workers=1, LITELLM_RUST_FIRST="true") as proxy:
        del proxy.client.headers["Connection"]
        times = []
        for _ in range(REQUESTS):
            start = time.perf_counter()
            proxy.ask("claude", "messages").raise_for_status()
            times.append((time.perf_counter() - start) * 1000)
        in_python = proxy.log().count('"POST /v1/messages')
        row = [f"{statistics.median(times):.1f} ms", f"{in_python} of {REQUESTS} requests reached Python"]
        print(f"LiteLLM behind Rust, callbacks {callbacks}", *row, sep="\t", flush=True)


if __name__ == "__main__":
    for callbacks in ([], ["empty.callback"], ["gwhealth.litellm"]):
        with tempfile.TemporaryDirectory() as scratch, MockProvider() as provider:
            measure(Path(scratch), provider, callbacks)
