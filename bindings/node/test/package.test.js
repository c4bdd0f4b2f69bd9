"use strict";

// The tarballs, installed in an empty folder, and the manual's examples run there.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { cpSync, readFileSync, writeFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { createInterface } = require("node:readline");
const { test } = require("node:test");
const { TIMEOUT_MS, run, scratch } = require("./support.js");

const source = join(__dirname, "..");

async function succeed(command, words, options) {
  const { code, stdout, stderr } = await run(command, words, options);
  assert.equal(code, 0, stdout + stderr);
  return stdout.trim();
}

/** Packs what is built already, since building again would replace files under the other tests. */
async function install(folder) {
  const cwd = scratch();
  const tarball = await succeed("npm", ["pack", "--silent", "--ignore-scripts", folder], { cwd });
  writeFileSync(join(cwd, "package.json"), "{}");
  await succeed("npm", ["install", "--offline", "--no-audit", `./${tarball}`], { cwd });
  return cwd;
}

test("the manual's examples print what they say", async () => {
  const cwd = await install(source);
  const env = { ...process.env, GWHEALTH_DB: join(cwd, "health.db") };
  const page = readFileSync(join(source, "../../docs/libraries.md"), "utf8");
  const examples = [...page.matchAll(/^```(c?js)\n(.*?)^```/gms)];
  assert.ok(examples.length > 0);
  for (const [, kind, code] of examples) {
    const file = kind === "js" ? "example.mjs" : "example.cjs";
    writeFileSync(join(cwd, file), code);
    const said = [...code.matchAll(/\/\/ prints (.*)/g)].map(([, line]) => line);
    assert.equal(await succeed(process.execPath, [file], { cwd, env }), said.join("\n"));
  }
});

test("the package has the command, which stops cleanly on a signal", async (t) => {
  const cwd = await install(source);
  const [command, env] = [
    join(cwd, "node_modules/.bin/gwhealth"),
    { ...process.env, GWHEALTH_DB: join(cwd, "health.db") },
  ];
  await succeed(command, ["record", "error", "--model", "a/big", "--status", "429"], { env });
  assert.match(await succeed(command, ["errors"], { env }), /a\/big.*rate_limit/);
  assert.equal((await run(command, ["nonsense"], { env })).code, 2);

  const server = spawn(command, ["serve", "--listen", "127.0.0.1:0"], { env, signal: AbortSignal.timeout(TIMEOUT_MS) });
  t.after(() => server.kill("SIGKILL"));
  for await (const line of createInterface(server.stderr)) if (line.includes("address")) break;
  server.kill();
  assert.deepEqual(await once(server, "exit"), [0, null]);
});

test("the plugin's tarball needs nothing else", async () => {
  const cwd = await install(join(source, "openclaw"));
  const script = `
    const { Models } = await import("gwhealth-openclaw/models.js");
    const config = { agents: { defaults: { model: "A/big" } } };
    console.log(new Models(config, config, () => null).routing.modelId);`;
  assert.equal(await succeed(process.execPath, ["--input-type=module", "-e", script], { cwd }), "a/big");
});

test("both tarballs declare their platform, and packing leaves the source as it was", async () => {
  const copy = scratch();
  cpSync(source, copy, {
    recursive: true,
    filter: (path) => !/^(node_modules|gwhealth(\.node)?)$/.test(basename(path)),
  });
  const addon = join(copy, "addon.so");
  writeFileSync(addon, "");
  for (const folder of [".", "openclaw"]) {
    const [cwd, env] = [join(copy, folder), { ...process.env, GWHEALTH_ADDON: addon }];
    const tarball = await succeed("npm", ["pack", "--silent"], { cwd, env });
    const { os, cpu, libc } = JSON.parse(await succeed("tar", ["-xOf", tarball, "package/package.json"], { cwd }));
    assert.deepEqual({ os, cpu, libc }, { os: ["linux"], cpu: [process.arch], libc: ["glibc"] });
    const [before, after] = [source, copy].map((root) => readFileSync(join(root, folder, "package.json"), "utf8"));
    assert.equal(after, before);
  }
});

test("the addon neither exports nor imports a SQLite symbol", async () => {
  const symbols = await succeed("nm", ["--dynamic", join(source, "lib/gwhealth.node")]);
  assert.match(symbols, /napi_register_module_v1/);
  assert.doesNotMatch(symbols, /sqlite3/);
});
