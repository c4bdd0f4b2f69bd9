// A real PostgreSQL, hosts that ship to it, and a `serve` with no events of its own that watches them.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { eventually, freePort, Gateway } from "./harness.mjs";

const PROGRAMS = "/usr/lib/postgresql";
/** PostgreSQL refuses to run as root, which the tests are in their user namespace. */
const AS_NOBODY = ["--user", "--map-user=65534", "--map-group=65534"];

const program = (name) => join(PROGRAMS, readdirSync(PROGRAMS).sort().at(-1), "bin", name);
const urlAt = (port) => `postgresql://gw@127.0.0.1:${port}/postgres?sslmode=disable`;

export class Fleet extends Gateway {
  hosts = [];
  sockets = new Set();

  /** `traffic` has each host's events under its name. */
  static async start(traffic) {
    const fleet = new Fleet();
    const port = await fleet.startPostgres();
    for (const [name, events] of Object.entries(traffic)) {
      const host = new Gateway();
      fleet.hosts.push(host);
      Object.assign(host.env, { GWHEALTH_FLEET: urlAt(port), GWHEALTH_HOST: name });
      await host.startWorkers(events[0].timestamp);
    }
    Object.assign(fleet.env, { GWHEALTH_FLEET: urlAt(await fleet.relayTo(port)), XDG_STATE_HOME: fleet.folder });
    await fleet.serve();
    // One shipment holds only a thousand single errors, so the last minutes go in a second one.
    const [split, all] = [Date.now() / 1000 - 8 * 60, Object.values(traffic)];
    let errors = 0;
    for (const isInPart of [(event) => event.timestamp < split, (event) => event.timestamp >= split]) {
      for (const [place, host] of fleet.hosts.entries()) host.record(all[place].filter(isInPart));
      errors += all.flat().filter((event) => isInPart(event) && event.type === "error").length;
      await eventually("every host's events", async () => (await fleet.countErrors()) === errors);
    }
    return fleet;
  }

  async countErrors() {
    const { models } = await (await fetch(`${this.origin}/health/models?since=3h`)).json();
    return models.reduce((sum, model) => sum + model.errors, 0);
  }

  async startPostgres() {
    const [data, port] = [join(this.folder, "postgres"), await freePort()];
    const options = ["-D", data, "-U", "gw", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync"];
    execFileSync("unshare", [...AS_NOBODY, program("initdb"), ...options], { stdio: "pipe" });
    const settings = ["-D", data, "-p", `${port}`, "-h", "127.0.0.1", "-k", "", "-F"];
    this.postgres = this.spawn("unshare", [...AS_NOBODY, program("postgres"), ...settings]);
    await eventually("PostgreSQL", () => execFileSync(program("pg_isready"), ["-h", "127.0.0.1", "-p", `${port}`]));
    return port;
  }

  /** The watcher's way to PostgreSQL, which `hang` blocks. */
  async relayTo(port) {
    this.relay = createServer((near) => {
      const far = connect(port, "127.0.0.1");
      for (const [from, to] of [
        [near, far],
        [far, near],
      ]) {
        this.sockets.add(from);
        from.on("data", (bytes) => this.isHanging || to.write(bytes));
        from.on("error", () => {}).on("close", () => to.destroy());
      }
    }).listen(0, "127.0.0.1");
    await once(this.relay, "listening");
    return this.relay.address().port;
  }

  hang() {
    this.isHanging = true;
  }

  async stopPostgres() {
    this.isHanging = false;
    for (const socket of this.sockets) socket.destroy();
    if (this.postgres.kill("SIGQUIT")) await once(this.postgres, "exit");
  }

  async close() {
    await Promise.all(this.hosts.map((host) => host.close()));
    await this.stopPostgres();
    this.relay.close();
    await super.close();
  }
}
