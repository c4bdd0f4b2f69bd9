"""An OpenAI-shaped provider that keeps its own count, for the tests against real gateways.

The model's name, up to its first `-`, chooses the behaviour, so `good` and `good-backup` both answer:

    good        answers "pong", as server-sent events if the request asks for a stream
    e429, e500  that status (any from e400 to e599) with an error body that holds MARKER and the API key
    flaky       500 the first time that it sees a prompt, and then answers
    diesearly   opens a stream and drops the connection before any chunk
    dieslate    drops the connection after some content
    errorevent  sends an error event after some content
    slow        answers after two seconds, and in a stream pauses after the first chunk

`GET /counts` gives `{"answered": {model: n}, "failed": {model: n}}`. A call is counted before its reply.

As a program it prints its base URL and serves until it is ended: `mock_provider.py [--port N]`.
As a module: `with MockProvider() as mock:`, then `mock.url` and `mock.counts()`.
"""

import argparse
import contextlib
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

MARKER = "MARKER-provider-text"
ERRORS = {
    400: ("invalid_request_error", "context_length_exceeded"),
    401: ("invalid_request_error", "invalid_api_key"),
    404: ("invalid_request_error", "model_not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}
DYING = ("diesearly", "dieslate", "errorevent")
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
SLOW_SECONDS = 2

Json = dict[str, Any]


class MockProvider(ThreadingHTTPServer):
    """Listens on loopback. Within a `with` block it serves from a thread."""

    request_queue_size = 128

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._lock = threading.Lock()
        self._counts: dict[str, Counter[str]] = {"answered": Counter(), "failed": Counter()}
        self._seen: set[str] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def counts(self) -> dict[str, dict[str, int]]:
        with self._lock:
            return {outcome: dict(models) for outcome, models in self._counts.items()}

    def admit(self, request: Json) -> str:
        """Counts a call, and says how to behave."""
        model = request["model"]
        behaviour: str = model.partition("-")[0]
        with self._lock:
            if behaviour == "flaky":
                prompt = json.dumps([model, request.get("messages")])
                behaviour = "good" if prompt in self._seen else "e500"
                self._seen.add(prompt)
            elif not re.fullmatch(r"good|slow|e[45]\d\d", behaviour) and behaviour not in DYING:
                behaviour = "e404"
            self._counts["answered" if behaviour in ("good", "slow") else "failed"][model] += 1
        return behaviour


class Handler(BaseHTTPRequestHandler):
    server: MockProvider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Keeps quiet."""

    def do_GET(self) -> None:
        if self.path.endswith("/counts"):
            self.reply(200, self.server.counts())
        else:
            self.reply(404, self.error(404))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        behaviour, model = self.server.admit(request), request["model"]
        if behaviour[1:].isdigit():
            self.reply(int(behaviour[1:]), self.error(int(behaviour[1:])))
        elif request.get("stream"):
            self.stream(behaviour, model)
        elif behaviour in DYING:
            self.close_connection = True
        elif self.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            self.reply(200, {"object": "list", "model": model, "data": data, "usage": USAGE})
        else:
            time.sleep(SLOW_SECONDS if behaviour == "slow" else 0)
            choice = {"message": {"role": "assistant", "content": "pong"}, "finish_reason": "stop"}
            self.reply(200, completion("chat.completion", model, choice) | {"usage": USAGE})

    def error(self, status: int) -> Json:
        kind, code = ERRORS.get(status, ("server_error", None))
        message = f"{MARKER} for {self.headers['Authorization']}"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def reply(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, behaviour: str, model: str) -> None:
        def chunk(delta: Json, finish: str | None = None) -> Json:
            return completion("chat.completion.chunk", model, {"delta": delta, "finish_reason": finish})

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if behaviour != "diesearly":
            self.event(json.dumps(chunk({"role": "assistant", "content": "pong"})))
        if behaviour in ("diesearly", "dieslate"):
            self.close_connection = True
            return
        if behaviour == "errorevent":
            self.event(json.dumps(self.error(500)))
        else:
            time.sleep(SLOW_SECONDS if behaviour == "slow" else 0)
            self.event(json.dumps(chunk({}, "stop") | {"usage": USAGE}))
            self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def event(self, data: str) -> None:
        frame = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))


def completion(kind: str, model: str, choice: Json) -> Json:
    choices = [{"index": 0} | choice]
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, "choices": choices}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    provider = MockProvider(parser.parse_args().port)
    print(provider.url, flush=True)
    provider.serve_forever()
