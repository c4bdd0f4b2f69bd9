// Registers the plugin. Nothing here may throw into OpenClaw, whatever its version lacks.

const PATHS = ["/health/deep", "/health/models", "/health/ui", "/health/metrics"];
const DESCRIPTION = "Show which model is answering, and what is failing";
const NOT_STARTED = "gwhealth could not start, so nothing is recorded. The gateway's log says why.";

/**
 * OpenClaw loads several copies of a plugin into one process, and may call the hooks of any of them.
 * @type {{service?: import("./service.js").Service, failedAt?: Date}}
 */
const running = Reflect.get(globalThis, Symbol.for("gwhealth.running")) ?? {};
Reflect.set(globalThis, Symbol.for("gwhealth.running"), running);

/**
 * Answers while there is no service. The access rule is the service's, so this tells nothing about the gateway.
 * @param {OpenClaw.Response} response
 */
function refuse(response) {
  const since = running.failedAt;
  const report = { status: "fail", verdict: "warning", warnings: [{ code: "not_wired", since, message: NOT_STARTED }] };
  response.writeHead(503, { "cache-control": "no-store", ...(since && { "content-type": "application/json" }) });
  response.end(since && JSON.stringify(report));
}

/**
 * @param {OpenClaw.Api} api
 * @param {string} cause
 */
function failToStart(api, cause) {
  running.failedAt = new Date();
  (api.logger ?? console).error(`gwhealth could not start, so nothing is recorded: ${cause}`);
}

/**
 * @param {OpenClaw.Api} api
 * @param {string[]} missing The names that OpenClaw's API was found to lack.
 */
function registerService(api, missing) {
  /** @type {import("./service.js").Service | undefined} */
  let own;
  api.registerService({
    id: "gwhealth",
    async start(context) {
      try {
        // An addon can never be unloaded, so only the copy that runs may load it. It is imported on its own,
        // because Node can end the process when a module fails that several others import.
        await import("./gwhealth/addon.js");
        const { startService } = await import("./service.js");
        own = await startService(api, context, missing);
        Object.assign(running, { service: own, failedAt: undefined });
      } catch (error) {
        failToStart(api, String(error));
      }
    },
    async stop() {
      if (running.service === own) running.service = undefined;
      await own?.stop();
      own = undefined;
    },
  });
}

/** @param {OpenClaw.Api} api */
function registerHooks(api) {
  api.on("model_call_started", (event) => running.service?.onCallStarted(event));
  api.on("model_call_ended", (event) => running.service?.onCallEnded(event));
  api.on("cron_changed", (event) => running.service?.onJobChanged(event));
}

/** @param {OpenClaw.Api} api */
function registerRoutes(api) {
  for (const path of PATHS) {
    api.registerHttpRoute({
      path,
      // OpenClaw's own check would turn away local callers. The handler applies the access rule.
      auth: "plugin",
      match: "exact",
      async handler(request, response) {
        if (running.service) await running.service.handle(request, response);
        else refuse(response);
        return true;
      },
    });
  }
}

/** @param {OpenClaw.Api} api */
function registerChatCommand(api) {
  api.registerCommand({
    name: "gwhealth",
    description: `${DESCRIPTION}.`,
    requireAuth: true,
    acceptsArgs: true,
    async handler(command) {
      const text = await running.service?.reply(command);
      return { text: text ?? (running.failedAt ? NOT_STARTED : "gwhealth has not started yet.") };
    },
  });
}

/** @param {OpenClaw.Api} api */
function registerShellCommand(api) {
  api.registerCli(
    ({ program }) => {
      program
        .command("gwhealth")
        .description(DESCRIPTION)
        .helpOption(false)
        .allowUnknownOption()
        .argument("[words...]")
        .action(async (words) => {
          const { runCommand } = await import("./command.js");
          process.exitCode = await runCommand(api, words);
        });
    },
    // Machine output keeps OpenClaw's own banner and log off standard output.
    { descriptors: [{ name: "gwhealth", description: DESCRIPTION, hasSubcommands: true, machineOutput: () => true }] },
  );
}

export default {
  id: "gwhealth",
  name: "gwhealth",

  /** @param {OpenClaw.Api} api */
  register(api) {
    /** @type {string[]} */
    const missing = [];
    for (const [name, register] of Object.entries({
      registerService,
      on: registerHooks,
      registerHttpRoute: registerRoutes,
      registerCommand: registerChatCommand,
      registerCli: registerShellCommand,
    })) {
      try {
        register(api, missing);
      } catch {
        missing.push(name);
      }
    }
    if (missing.includes("registerService")) failToStart(api, "this version of OpenClaw lacks registerService");
  },
};
