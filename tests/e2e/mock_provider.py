"""A provider that keeps its own count, for the tests against real gateways.

It speaks OpenAI's chat and text completions, Responses and embeddings, and Anthropic's `/messages`.
The model's name, up to its first `-`, chooses the behaviour, so `good` and `good-backup` both answer:

    good        answers "pong", as server-sent events if the request asks for a stream
    slow        answers after two seconds, and in a stream pauses after the first content
    endless     streams content until the caller leaves
    tools       answers with only a tool call
    thinking    answers with only reasoning
    refusal     answers a chat with only a refusal
    second      answers a chat with two choices, of which the first is empty
    stopped     answers with no content, as when a stop sequence matches at once
    cached      answers a chat as the dated build of its model, with 4,000 of 5,000 input tokens cached
    uncached    the same, with none cached
    swapped     answers a chat as the model `cheap-mini`
    chatonly    answers a chat, and refuses embeddings with OpenAI's 403
    failed      200 from `/responses`, with the status `failed`
    e429, e500  that status (any from e400 to e599) with an error body that holds MARKER and the API key
    broke       400, saying that the balance is too low
    spent       429, saying that the plan's weekly limit is reached, with a Retry-After of three hours
    flaky       500 the first time that it sees a prompt, and then answers
    filtered    200 with no content, and a finish reason that blames the content filter
    empty       200 with no content, and an ordinary finish reason
    nochoices   200 from a chat, with no choices
    errorbody   200 with an error body, also if the request asks for a stream
    blank       the same with `{}`
    html        the same with a web page
    nofinish    ends a stream cleanly after some content, with no finish reason
    diesearly   opens a stream and drops the connection before any chunk
    dieslate    drops the connection after some content
    errorearly  sends an error event before any content
    errorevent  sends an error event after some content
    hang        sends nothing until the caller leaves
    freeze      sends some content, and then only keep-alives until the caller leaves

A base URL of `/as/NAME/v1` puts NAME in place of the model's name, so that one model can have several
deployments that behave differently. So does a key that ends in `/as/NAME`.
`POST /behave` with `{name: behaviour}` changes what a name does. A list of behaviours is a script for
each turn, which a prompt names with a word such as `turn-7`: its calls take one each, and the last stays.

As the service of LiteLLM's generic guardrail, it blocks every request.

`GET /counts` gives `{"answered": {name: n}, "failed": {name: n}}`. A call is counted before its reply.

As a program it prints its base URL and serves until it is ended: `mock_provider.py [--port N]`.
As a module: `with MockProvider() as mock:`, then `mock.url`, `mock.behave()` and `mock.counts()`.
"""

import argparse
import contextlib
import json
import re
import select
import threading
import time
from collections import Counter
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

MARKER = "MARKER-provider-text"
# OpenAI's type and code, and Anthropic's type.
ERRORS = {
    400: ("invalid_request_error", "context_length_exceeded", "invalid_request_error"),
    401: ("invalid_request_error", "invalid_api_key", "authentication_error"),
    402: ("insufficient_quota", "insufficient_quota", "billing_error"),
    404: ("invalid_request_error", "model_not_found", "not_found_error"),
    429: ("rate_limit_error", "rate_limit_exceeded", "rate_limit_error"),
    529: ("server_error", None, "overloaded_error"),
}
ANSWERING = (
    *("good", "slow", "endless", "tools", "thinking", "refusal", "second", "stopped"),
    *("cached", "uncached", "swapped", "chatonly"),
)
BREAKING = ("nofinish", "diesearly", "dieslate", "errorearly", "errorevent", "freeze")
USELESS = ("empty", "nochoices", "errorbody", "blank", "html")
BEHAVIOURS = (*ANSWERING, *BREAKING, *USELESS, "broke", "spent", "failed", "filtered", "hang")
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
CACHED_USAGE = {
    "prompt_tokens": 5000,
    "prompt_tokens_details": {"cached_tokens": 4000},
    "completion_tokens": 100,
    "total_tokens": 5100,
}
SLOW_SECONDS, KEEP_ALIVE_SECONDS, MAX_SILENT_SECONDS = 2, 1, 900

Json = dict[str, Any]


class Reply(NamedTuple):
    """One answer, whole and as the events of a stream."""

    whole: Json
    opening: list[Json]
    content: list[Json]
    ending: list[Json | str]


def chat_reply(behaviour: str, model: str) -> Reply:
    usage: Json = USAGE
    if behaviour == "cached":
        model, usage = f"{model}-2026-03-05", CACHED_USAGE
    elif behaviour == "uncached":
        model, usage = f"{model}-2026-03-05", CACHED_USAGE | {"prompt_tokens_details": {"cached_tokens": 0}}
    elif behaviour == "swapped":
        model = "cheap-mini"

    def completion(kind: str, *choices: Json) -> Json:
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, "choices": choices}

    def chunk(index: int, delta: Json, finish: str | None = None) -> Json:
        return completion("chat.completion.chunk", {"index": index, "delta": delta, "finish_reason": finish})

    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    content, finish = {
        "tools": ({"tool_calls": [call]}, "tool_calls"),
        "thinking": ({"reasoning_content": "hmm"}, "stop"),
        "filtered": ({"content": ""}, "content_filter"),
        "refusal": ({"content": None, "refusal": "no"}, "stop"),
        "empty": ({"content": ""}, "stop"),
        "stopped": ({"content": ""}, "stop"),
    }.get(behaviour, ({"content": "pong"}, "stop"))
    message = {"role": "assistant", **content}
    messages = {"nochoices": [], "second": [message | {"content": ""}, message]}.get(behaviour, [message])
    choices = [{"index": at, "message": each, "finish_reason": finish} for at, each in enumerate(messages)]
    finishes = [chunk(at, {}, finish) for at in range(len(messages))]
    return Reply(
        completion("chat.completion", *choices) | {"usage": usage},
        [],
        [chunk(at, each) for at, each in enumerate(messages)],
        [*finishes, completion("chat.completion.chunk") | {"usage": usage}, "[DONE]"],
    )


def text_reply(behaviour: str, model: str) -> Reply:
    def completion(text: str, finish: str | None) -> Json:
        choices = [{"index": 0, "text": text, "finish_reason": finish}]
        return {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": model, "choices": choices}

    text = "" if behaviour in ("empty", "stopped") else "pong"
    whole = completion(text, "stop") | {"usage": USAGE}
    return Reply(whole, [], [completion(text, None)], [completion("", "stop") | {"usage": USAGE}, "[DONE]"])


def responses_reply(behaviour: str, model: str) -> Reply:
    part = {"type": "output_text", "text": "pong", "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    output, content = [item], [{"type": "response.output_text.delta", "delta": "pong", **place}]
    if behaviour == "empty":
        output, content = [], []
    begun = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "output": []}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    whole = begun | {"status": "completed", "output": output, "usage": usage}
    if behaviour == "failed":
        whole = begun | {"status": "failed", "error": {"code": "server_error", "message": MARKER}}
    return Reply(
        whole,
        [{"type": "response.created", "response": begun | {"status": "in_progress"}}],
        content,
        [{"type": f"response.{whole['status']}", "response": whole}],
    )


def messages_reply(behaviour: str, model: str) -> Reply:
    text = {"type": "text", "text": ""}, {"type": "text_delta", "text": "pong"}
    tool = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}}
    block, delta = {
        "tools": (tool, {"type": "input_json_delta", "partial_json": "{}"}),
        "thinking": ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "hmm"}),
    }.get(behaviour, text)
    stop = {"tools": "tool_use", "filtered": "refusal", "stopped": "stop_sequence"}.get(behaviour, "end_turn")
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    blocks = [block | {key: value for key, value in delta.items() if key in block and key != "type"}]
    content = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
    ]
    if behaviour in ("empty", "filtered", "stopped"):
        blocks, content = [], []
    return Reply(
        message | {"content": blocks, "stop_reason": stop},
        [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}],
        content,
        [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}, {"type": "message_stop"}],
    )


REPLIES = {"/v1/completions": text_reply, "/responses": responses_reply, "/messages": messages_reply}


class MockProvider(ThreadingHTTPServer):
    """Listens on loopback. Within a `with` block it serves from a thread."""

    request_queue_size = 128

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self._lock = threading.Lock()
        self._counts: dict[str, Counter[str]] = {"answered": Counter(), "failed": Counter()}
        self._seen: set[str] = set()
        self._behaviours: dict[str, str | list[str]] = {}
        self._steps: Counter[str] = Counter()
        # Set it to drop every silent call's connection.
        self.is_hanging_up = False

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def counts(self) -> dict[str, dict[str, int]]:
        with self._lock:
            return {outcome: dict(models) for outcome, models in self._counts.items()}

    def behave(self, behaviours: Mapping[str, str | list[str]]) -> None:
        with self._lock:
            self._behaviours.update(behaviours)

    def admit(self, name: str, request: Json) -> str:
        """Counts a call, and says how to behave."""
        with self._lock:
            behaviour = self._behaviours.get(name) or name.partition("-")[0]
            if isinstance(behaviour, list):
                turn = " ".join([name, *re.findall(r"\bturn-\d+", json.dumps(request))[-1:]])
                behaviour = behaviour[min(self._steps[turn], len(behaviour) - 1)]
                self._steps[turn] += 1
            if behaviour == "flaky":
                prompt = json.dumps([name, request.get("messages")])
                behaviour = "good" if prompt in self._seen else "e500"
                self._seen.add(prompt)
            elif behaviour == "chatonly" and "messages" not in request:
                behaviour = "e403"
            elif not re.fullmatch(r"e[45]\d\d", behaviour) and behaviour not in BEHAVIOURS:
                behaviour = "e404"
            self._counts["answered" if behaviour in ANSWERING else "failed"][name] += 1
        return behaviour


class Handler(BaseHTTPRequestHandler):
    server: MockProvider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def is_anthropic(self) -> bool:
        return self.path.partition("?")[0].endswith("/messages")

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
        if self.path.endswith("/behave"):
            self.server.behave(request)
            self.reply(200, {})
            return
        if self.path.endswith("guardrail_api"):
            self.reply(200, {"action": "BLOCKED", "blocked_reason": MARKER})
            return
        model, renamed = request["model"], re.match(r"/as/([^/]+)/", self.path)
        renamed = renamed or re.search(r"/as/(.+)", self.headers.get("Authorization", ""))
        behaviour = self.server.admit(renamed[1] if renamed else model, request)
        path = self.path.partition("?")[0]
        reply = next((each for end, each in REPLIES.items() if path.endswith(end)), chat_reply)(
            behaviour, model
        )
        if behaviour[1:].isdigit():
            self.reply(int(behaviour[1:]), self.error(int(behaviour[1:])))
        elif behaviour == "broke":
            error = {"type": "invalid_request_error", "message": f"Your credit balance is too low. {MARKER}"}
            self.reply(400, {"type": "error", "error": error})
        elif behaviour == "spent":
            error = {"type": "rate_limit_error", "message": f"Weekly usage limit reached. {MARKER}"}
            self.reply(429, {"type": "error", "error": error}, {"Retry-After": "10800"})
        elif behaviour in ("errorbody", "blank"):
            self.reply(200, self.error(500) if behaviour == "errorbody" else {})
        elif behaviour == "html":
            self.reply(200, f"<html>\n<p>{MARKER}</p>\n</html>\n")
        elif behaviour == "hang":
            self.stay_silent()
        elif request.get("stream"):
            self.stream(behaviour, reply)
        elif behaviour in BREAKING:
            self.close_connection = True
        elif self.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            self.reply(200, {"object": "list", "model": model, "data": data, "usage": USAGE})
        else:
            time.sleep(SLOW_SECONDS if behaviour == "slow" else 0)
            self.reply(200, reply.whole)

    def error(self, status: int) -> Json:
        kind, code, anthropic_kind = ERRORS.get(status, ("server_error", None, "api_error"))
        message = f"{MARKER} for {self.headers['Authorization'] or self.headers['X-Api-Key']}"
        if self.is_anthropic:
            return {"type": "error", "error": {"type": anthropic_kind, "message": message}}
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def reply(self, status: int, body: Json | str, headers: dict[str, str] | None = None) -> None:
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, behaviour: str, reply: Reply) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if behaviour != "diesearly":
            self.events(*reply.opening, *([] if behaviour == "errorearly" else reply.content))
        if behaviour in ("diesearly", "dieslate"):
            self.close_connection = True
            return
        while behaviour == "endless":
            time.sleep(0.1)
            # LiteLLM ends a stream that repeats itself.
            self.events(*json.loads(json.dumps(reply.content).replace("pong", f"pong {time.time()}")))
        if behaviour == "freeze":
            self.stay_silent('event: ping\ndata: {"type": "ping"}\n\n' if self.is_anthropic else ": ping\n\n")
            return
        if behaviour in ("errorearly", "errorevent"):
            self.events(self.error(529))
        elif behaviour != "nofinish":
            time.sleep(SLOW_SECONDS if behaviour == "slow" else 0)
            self.events(*reply.ending)
        self.send_chunk("")

    def stay_silent(self, keep_alive: str | None = None) -> None:
        self.close_connection = True
        for _ in range(MAX_SILENT_SECONDS // KEEP_ALIVE_SECONDS):
            has_left, _, _ = select.select([self.connection], [], [], KEEP_ALIVE_SECONDS)
            if has_left or self.server.is_hanging_up:
                return
            if keep_alive:
                self.send_chunk(keep_alive)

    def events(self, *events: Json | str) -> None:
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and self.is_anthropic else ""
            self.send_chunk(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n")

    def send_chunk(self, text: str) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(text), text.encode()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    provider = MockProvider(parser.parse_args().port)
    print(provider.url, flush=True)
    provider.serve_forever()
