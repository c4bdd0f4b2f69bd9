// A plugin that stands in for a messenger, a tool and a CLI backend, and sets up what has no command.

import { appendFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { upsertAuthProfileWithLock } from "openclaw/plugin-sdk/provider-auth";

const CLI = 'case "$2" in good*) echo pong ;; *) echo "429 rate limit exceeded" >&2; exit 1 ;; esac';

export default {
  id: "stub",
  register(api) {
    api.registerChannel({
      plugin: {
        id: "stub",
        meta: { id: "stub", label: "Stub", selectionLabel: "Stub", docsPath: "/stub", blurb: "Writes to a file." },
        capabilities: { chatTypes: ["direct"] },
        config: { listAccountIds: () => ["default"], resolveAccount: () => ({}) },
        outbound: {
          deliveryMode: "direct",
          async sendText({ to, text }) {
            appendFileSync(join(homedir(), "messages.jsonl"), `${JSON.stringify({ to, text })}\n`);
            return { channel: "stub", messageId: "1" };
          },
        },
      },
    });

    api.registerTool({
      name: "f",
      description: "The tool that the mock provider calls.",
      parameters: { type: "object", properties: {} },
      execute: async () => ({ content: [{ type: "text", text: `MARKER-result ${Math.random()}` }], details: {} }),
    });

    api.registerCliBackend({
      id: "stub-cli",
      config: { command: "sh", args: ["-c", CLI, "sh"], modelArg: "--model", input: "stdin", output: "text" },
    });

    api.registerHttpRoute({
      path: "/stub",
      auth: "gateway",
      match: "exact",
      async handler(request, response) {
        const { agentId, profile, session } = await json(request);
        const { agent, config } = api.runtime;
        const agentDir = agent.resolveAgentDir(config.current(), agentId);
        if (profile) await upsertAuthProfileWithLock({ ...profile, agentDir });
        const sessionKey = `agent:${agentId}:main`;
        if (session) await agent.session.patchSessionEntry({ agentId, sessionKey, update: () => session });
        response.end();
        return true;
      },
    });
  },
};
