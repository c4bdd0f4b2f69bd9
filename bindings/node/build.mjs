// Puts the addon in lib/, then copies lib/ into the plugin, whose tarball must hold it.
//
// The addon is the library file that $GWHEALTH_ADDON names. Without one, cargo builds it, in the profile that
// $GWHEALTH_PROFILE names. Before `npm pack`, this also declares the platform that the addon runs on.

import { spawnSync } from "node:child_process";
import { copyFileSync, cpSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** @param {string} message */
function fail(message) {
  console.error(message);
  process.exit(1);
}

function compile() {
  const profile = process.env.GWHEALTH_PROFILE || "release";
  const words = ["build", "--profile", profile, "--message-format=json-render-diagnostics"];
  const { status, stdout } = spawnSync("cargo", words, {
    encoding: "utf8",
    maxBuffer: Number.POSITIVE_INFINITY,
    stdio: ["ignore", "pipe", "inherit"],
  });
  if (status !== 0) fail("The addon could not be built. That needs Rust and a C compiler.");
  const artifact = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .find(({ reason, target }) => reason === "compiler-artifact" && target.name === "gwhealth_node");
  return artifact.filenames[0];
}

/** The source runs on any processor, so `postpack` takes these fields out again. */
function declarePlatform() {
  const { header } = /** @type {{header: {glibcVersionRuntime?: string}}} */ (process.report.getReport());
  const platform = { cpu: [process.arch], libc: [header.glibcVersionRuntime ? "glibc" : "musl"] };
  const manifest = JSON.parse(readFileSync(manifestPath, "utf8"));
  writeFileSync(manifestPath, `${JSON.stringify({ ...manifest, ...platform }, null, 2)}\n`);
}

const manifestPath = resolve("package.json");
const ready = process.env.GWHEALTH_ADDON && resolve(process.env.GWHEALTH_ADDON);
process.chdir(fileURLToPath(new URL(".", import.meta.url)));
if (process.platform !== "linux") fail("gwhealth runs only on Linux.");

// Writing over the file would crash a process that has it loaded.
copyFileSync(ready || compile(), "new.node");
renameSync("new.node", "lib/gwhealth.node");

rmSync("openclaw/gwhealth", { recursive: true, force: true });
cpSync("lib", "openclaw/gwhealth", { recursive: true });
copyFileSync("lib/types.d.ts", "openclaw/gwhealth/index.d.ts");
writeFileSync("openclaw/gwhealth/package.json", '{ "type": "commonjs" }\n');

if (process.env.npm_lifecycle_event === "prepack") declarePlatform();
