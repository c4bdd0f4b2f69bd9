export default {
  id: "gwhealth",
  name: "gwhealth",

  /** @param {OpenClaw.Api} api */
  register(api) {
    /** @type {import("./service.js").Service | undefined} */
    let service;

    api.registerService({
      id: "gwhealth",
      async start({ stateDir }) {
        // OpenClaw registers a fresh copy of the plugin at every reload, and an addon can never be unloaded.
        // So only the copy that runs may load it.
        const { startService } = await import("./service.js");
        service = await startService(api, stateDir);
      },
      async stop() {
        const running = service;
        service = undefined;
        await running?.stop();
      },
    });

    api.registerHttpRoute({
      path: "/health/deep",
      // OpenClaw's own check would turn away local callers. The handler applies the access rule.
      auth: "plugin",
      match: "exact",
      async handler(request, response) {
        if (service) await service.handle(request, response);
        else response.writeHead(503, { "cache-control": "no-store" }).end();
        return true;
      },
    });
  },
};
