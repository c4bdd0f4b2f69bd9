"""A real sender of traces: `send.py SENDER PROVIDER_URL`, set up only by the `OTEL_*` variables.

Each line of input is one request, as JSON: `{"models": [first, fallback…], "stream": false}`.
With `"patience": SECONDS` the caller gives up after that long.
For each it prints `answered` or `failed`. Only Pydantic AI tries the fallbacks.
"""

import asyncio
import json
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

KEY, PROMPT = "MARKER-key", "MARKER-prompt"
MESSAGES: Any = [{"role": "user", "content": PROMPT}]

Ask = Callable[[list[str], bool], Awaitable[None]]


def export_traces() -> None:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def pydantic(url: str) -> Ask:
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    export_traces()
    Agent.instrument_all()
    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0))

    async def ask(models: list[str], stream: bool) -> None:
        chain = [OpenAIChatModel(model, provider=provider) for model in models]
        agent = Agent(FallbackModel(*chain) if chain[1:] else chain[0], name="support")
        if stream:
            async with agent.run_stream(PROMPT) as result:
                await result.get_output()
        else:
            await agent.run(PROMPT)

    return ask


def instrumented(url: str, instrumentor: Any) -> Ask:
    from openai import AsyncOpenAI

    export_traces()
    instrumentor.instrument()
    client = AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)

    async def ask(models: list[str], stream: bool) -> None:
        reply: Any = await client.chat.completions.create(model=models[0], messages=MESSAGES, stream=stream)
        if stream:
            async for _ in reply:
                pass

    return ask


def opentelemetry(url: str) -> Ask:
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    return instrumented(url, OpenAIInstrumentor())


def openllmetry(url: str) -> Ask:
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    return instrumented(url, OpenAIInstrumentor())


def openinference(url: str) -> Ask:
    from openinference.instrumentation.openai import OpenAIInstrumentor

    return instrumented(url, OpenAIInstrumentor())


async def main(sender: str, url: str) -> None:
    senders = (pydantic, opentelemetry, openllmetry, openinference)
    ask = {setup.__name__: setup for setup in senders}[sender](url)
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        try:
            async with asyncio.timeout(request.get("patience")):
                await ask(request["models"], request.get("stream", False))
            print("answered", flush=True)
        except Exception:
            print("failed", flush=True)


if __name__ == "__main__":
    # Ctrl-C ends the server too, so waiting to export the last spans would only hang.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(main(*sys.argv[1:]))
