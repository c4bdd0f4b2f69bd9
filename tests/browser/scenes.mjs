// Staged traffic that ends now, as event lines.

export const SONNET = "anthropic/claude-sonnet-4-6";
export const HAIKU = "anthropic/claude-haiku-4-5";
export const GPT = "azure/gpt-4.1";
export const GEMINI = "google/gemini-3-pro";

const SERVED = { [GPT]: "gpt-4.1-2025-04-14", [SONNET]: "claude-sonnet-4-6", [GEMINI]: "gemini-3-pro" };

const ROUTES = {
  chat: { modelId: GPT, fallbacks: [GEMINI], deployments: ["east", "west", "sweden"], weight: 5, firstMs: 520 },
  claude: { modelId: SONNET, fallbacks: [HAIKU], weight: 3, firstMs: 900 },
  search: { modelId: GEMINI, fallbacks: [], weight: 2, firstMs: 700 },
};

const CLIENTS = ["search-team", "search-team", "support-bot", "analytics"];

export const now = () => Date.now() / 1000;

/** The same numbers in every run. */
function seeded(seed) {
  let state = seed;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

export function started(worker, timestamp, routes = ROUTES) {
  const chains = Object.entries(routes).map(([name, { modelId, fallbacks }]) => [name, { modelId, fallbacks }]);
  const tracks = ["errors", "routing"];
  return { type: "started", worker, timestamp, ...chains[0][1], routes: Object.fromEntries(chains), tracks };
}

/** `fault(call)` may give the status that a call fails with. A call has its model, deployment, age in minutes and dice. */
export function traffic({ minutes, perMinute = 12, fault = () => 0, routes = ROUTES, end = now(), seed = 7 }) {
  const [random, events] = [seeded(seed), []];
  const choices = Object.entries(routes).flatMap((entry) => Array(entry[1].weight ?? 1).fill(entry));
  const pick = (list) => list?.[Math.floor(random() * list.length)];
  for (let timestamp = end - minutes * 60; timestamp < end; ) {
    const [route, { modelId: requestedModelId, fallbacks, deployments, firstMs = 600 }] = pick(choices);
    const [request, age] = [{ timestamp, route, worker: pick(["w1", "w2"]) }, (end - timestamp) / 60];
    request.client = pick(CLIENTS);
    let reason;
    const isAnswered = [requestedModelId, ...fallbacks].some((modelId) => {
      const deployment = modelId === requestedModelId ? pick(deployments) : undefined;
      const status = fault({ modelId, deployment, age, dice: random() }) || (random() < 0.004 ? 500 : 0);
      const firstTokenMs = Math.round(firstMs * (0.5 + random() + random() ** 6 * 2));
      const times = { firstTokenMs, durationMs: firstTokenMs * 5, requestMs: firstTokenMs * 5 + 40 };
      const usage = {
        inputTokens: 3000,
        cachedTokens: 2100,
        outputTokens: Math.round(firstTokenMs / 4),
        costUsd: 0.012,
      };
      const answer = { ...times, ...usage, servedModelId: SERVED[modelId] };
      const call = { ...request, modelId, deployment };
      if (status) events.push({ type: "error", ...call, status, durationMs: 85 });
      else events.push({ type: "decision", ...call, requestedModelId, fallbackReason: reason, ...answer });
      reason = { 401: "authentication", 402: "billing", 429: "rate_limit" }[status] ?? "server";
      return !status;
    });
    if (!isAnswered) events.push({ type: "unanswered", ...request, requestedModelId, reason });
    timestamp += ((0.5 + random()) * 60) / perMinute / (1 + 0.3 * Math.sin(age / 110));
  }
  return events;
}

export const healthy = () => traffic({ minutes: 1440, perMinute: 5 });

/** A third of one model's calls have failed for 40 minutes. */
export const brownOut = () =>
  traffic({ minutes: 240, fault: ({ modelId, age, dice }) => modelId === GPT && age < 40 && dice < 0.33 && 429 });

/** A route has had no answer for 12 minutes. Earlier, another model was rate limited, and recovered. */
export const outage = () =>
  traffic({
    minutes: 240,
    fault: ({ modelId, age, dice }) =>
      (modelId.startsWith("anthropic") && age < 12 && 529) ||
      (modelId === GPT && age > 140 && age < 175 && dice < 0.9 && 429),
  });

/** An hour ago one model was rate limited, then a key was refused, and then the fallback failed too. */
export const threeCauses = () =>
  traffic({
    minutes: 180,
    perMinute: 24,
    fault: ({ modelId, deployment, age, dice }) =>
      age > 60 &&
      ((modelId === GPT && deployment === "west" && age < 92 && 401) ||
        (modelId === GPT && age < 100 && dice < 0.8 && 429) ||
        (modelId === GEMINI && age < 75 && dice < 0.7 && 503)),
  });

/** Six days, with a small fault on each, 95 minutes with no worker four days ago, and an outage two days ago. */
export function longWeek() {
  const [end, day] = [now(), 1440];
  const fault = ({ modelId, age }) =>
    (modelId === GPT && age % day > 300 && age % day < 320 && 429) ||
    (modelId.startsWith("anthropic") && age > 2 * day && age < 2 * day + 30 && 529);
  const [stop, restart] = [end - (4 * day + 95) * 60, end - 4 * day * 60];
  const events = traffic({ minutes: 6 * day, perMinute: 2, fault, end });
  const served = events.filter(({ timestamp }) => timestamp < stop || timestamp > restart);
  const life = [started("w0", end - 6 * day * 60), { type: "stopped", worker: "w0", timestamp: stop }];
  return Object.assign([life[0], ...served, life[1]], { workersSince: restart });
}

/** The events of each host. Every call of `pod-c` has failed for 15 minutes. */
export function brokenHost(hosts = ["pod-a", "pod-b", "pod-c", "pod-d"]) {
  const events = (host, seed) =>
    traffic({ minutes: 60, perMinute: 60, seed, fault: ({ age }) => host === "pod-c" && age < 15 && 401 });
  return Object.fromEntries(hosts.map((host, place) => [host, events(host, 1000 * place + 7)]));
}

/** So many routes, each with a model of its own. */
export function manyRoutes(count) {
  const route = (index) => [`m${index}`, { modelId: `lab/m${index}`, fallbacks: [] }];
  return Object.fromEntries(Array.from({ length: count }, (_, index) => route(index)));
}
