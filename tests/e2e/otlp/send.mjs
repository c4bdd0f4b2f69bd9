// The Vercel AI SDK as a sender of traces: `send.mjs PROVIDER_URL`. It takes the same lines as `send.py`.

import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, registerTelemetry, streamText } from "ai";

const traces = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
traces.register();
registerTelemetry(new OpenTelemetry());
const provider = createOpenAI({ baseURL: process.argv[2], apiKey: "MARKER-key" });

for await (const line of createInterface({ input: process.stdin })) {
  const { models, stream, retries = 0, patience } = JSON.parse(line);
  const options = { model: provider.chat(models[0]), prompt: "MARKER-prompt", maxRetries: retries };
  if (patience) options.timeout = patience * 1000;
  try {
    await (stream ? streamText({ ...options, onError() {} }).text : generateText(options));
    console.log("answered");
  } catch {
    console.log("failed");
  }
}
await traces.shutdown();
