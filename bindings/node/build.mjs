// Builds the addon with cargo and puts it in lib/, then copies lib/ into the plugin, whose tarball must hold it.

import { execFileSync } from "node:child_process";
import { copyFileSync, cpSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));

const messages = execFileSync("cargo", ["build", "--release", "--message-format=json-render-diagnostics"], {
  encoding: "utf8",
  maxBuffer: Number.POSITIVE_INFINITY,
  stdio: ["ignore", "pipe", "inherit"],
});
const artifact = messages
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .find(({ reason, target }) => reason === "compiler-artifact" && target.name === "gwhealth_node");

// Writing over the file would crash a process that has it loaded.
copyFileSync(artifact.filenames[0], "new.node");
renameSync("new.node", "lib/gwhealth.node");

rmSync("openclaw/gwhealth", { recursive: true, force: true });
cpSync("lib", "openclaw/gwhealth", { recursive: true });
renameSync("openclaw/gwhealth/types.d.ts", "openclaw/gwhealth/index.d.ts");
writeFileSync("openclaw/gwhealth/package.json", '{ "type": "commonjs" }\n');
