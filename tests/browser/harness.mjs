// Real processes for the page's tests: `gwhealth serve`, a worker, nginx and a browser.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import puppeteer from "puppeteer-core";
import { now, started } from "./scenes.mjs";

const GWHEALTH = process.env.GWHEALTH ?? resolve(import.meta.dirname, "../../target/debug/gwhealth");
/** Only a failing test ever waits this long. */
const TIMEOUT_MS = 90_000;

export const DESKTOP = { width: 1280, height: 900 };
export const PHONE = { width: 390, height: 844, hasTouch: true, isMobile: true };

const lines = (events) => events.map((event) => `${JSON.stringify(event)}\n`).join("");
const which = (command) => execFileSync("sh", ["-c", `command -v ${command}`], { encoding: "utf8" }).trim();

export async function eventually(what, holds) {
  for (const end = Date.now() + TIMEOUT_MS; Date.now() < end; await sleep(100)) {
    if (
      await Promise.resolve()
        .then(holds)
        .catch(() => false)
    )
      return;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export function launch(browser) {
  const quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  const args = [...quiet, "--disable-sync", "--no-proxy-server", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])];
  const options =
    browser === "firefox"
      ? { browser, executablePath: which("firefox-esr || command -v firefox") }
      : { args, executablePath: which("chromium") };
  return puppeteer.launch({ ...options, timeout: TIMEOUT_MS });
}

/** A tab that collects what goes wrong in it, in `faults`. */
export async function newTab(browser, viewport = DESKTOP) {
  const page = await browser.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  await page.setViewport(viewport);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on("console", (entry) => /content.security.policy/i.test(entry.text()) && page.faults.push(entry.text()));
  // biome-ignore lint/performance/useDomNodeTextContent: the tests are about what a reader sees
  page.text = (selector = "body") => page.$eval(selector, (element) => element.innerText);
  /** Makes the page update at once, rather than at its next turn. */
  page.nudge = () => page.evaluate(() => dispatchEvent(new Event("online")));
  page.until = (selector, pattern) =>
    eventually(
      `${pattern} in ${selector}`,
      async () => pattern.test(await page.text(selector)) || page.nudge().then(() => false),
    );
  page.update = async () => {
    await page.$eval("#history", (history) => history.classList.add("old"));
    await page.nudge();
    await page.waitForSelector("#history:not(.old)");
  };
  page.follow = (action) => Promise.all([page.waitForNavigation(), action()]);
  return page;
}

/** A store with `serve` on it. */
export class Gateway {
  folder = mkdtempSync(join(tmpdir(), "gwhealth-page-"));
  env = { PATH: process.env.PATH, TZ: "UTC", GWHEALTH_NAME: "prod-eu", GWHEALTH_DB: join(this.folder, "health.db") };
  children = new Set();

  /** With events, two live workers have run since the first of them, or since their `workersSince`. */
  static async start(events = [], { routes, options = [], env = {} } = {}) {
    const gateway = new Gateway();
    Object.assign(gateway.env, env);
    if (events.length > 0) gateway.record(events);
    await gateway.serve(...options);
    if (events.length > 0) await gateway.startWorkers(events.workersSince ?? events[0].timestamp, routes);
    return gateway;
  }

  spawn(command, args, options) {
    const child = spawn(command, args, { env: this.env, stdio: ["pipe", "ignore", "ignore"], ...options });
    this.children.add(child.on("exit", () => this.children.delete(child)));
    return child;
  }

  run(args, input = "") {
    return execFileSync(GWHEALTH, args, { env: this.env, input, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 26 });
  }

  record(events) {
    this.run(["record"], lines(events));
  }

  async serve(...options) {
    this.port ??= await freePort();
    this.origin = `http://127.0.0.1:${this.port}`;
    this.url = `${this.origin}/health/ui`;
    this.server = this.spawn(GWHEALTH, ["serve", "--listen", `127.0.0.1:${this.port}`, ...options]);
    await eventually("serve", () => fetch(`${this.origin}/health`));
  }

  async startWorkers(since = now(), routes = undefined) {
    this.workers = ["w1", "w2"].map((worker) => {
      const child = this.spawn(GWHEALTH, ["record"]);
      child.stdin.write(lines([started(worker, since, routes), { type: "heartbeat", worker }]));
      return child;
    });
    const live = ["workers", "--scope", "host", "--state", "live", "--json"];
    await eventually("the workers", () => this.run(live).split("\n").length > 2);
  }

  /** Puts nginx in front, under a path prefix, and returns the address of the prefix. */
  async behindNginx(prefix) {
    const port = await freePort();
    const scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path .;`).join(" ");
    const pass = `proxy_pass ${this.origin}/; proxy_set_header X-Forwarded-For $remote_addr;`;
    const site = `server { listen 127.0.0.1:${port}; location ${prefix} { ${pass} } }`;
    // In a user namespace, root is the only user that nginx could give its folders to.
    const user = process.getuid() === 0 ? "user root;" : "";
    const config = `${user} daemon off; master_process off; pid pid; events {} http { access_log off; ${scratch} ${site} }`;
    writeFileSync(join(this.folder, "nginx.conf"), config);
    this.spawn("nginx", ["-e", "stderr", "-c", "nginx.conf", "-p", this.folder]);
    await eventually("nginx", () => fetch(`http://127.0.0.1:${port}/`));
    return `http://127.0.0.1:${port}${prefix}`;
  }

  async kill(...children) {
    await Promise.all(children.map((child) => child.kill("SIGKILL") && once(child, "exit")));
  }

  async close() {
    await this.kill(...this.children);
    rmSync(this.folder, { recursive: true, force: true });
  }
}
