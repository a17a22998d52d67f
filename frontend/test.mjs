// Runs the tests beside the page's logic with Node's own runner, which needs them as JavaScript.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const outdir = mkdtempSync(join(tmpdir(), "tb-opgraph-"));
try {
  await build({
    absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
    entryPoints: ["src/**/*.test.ts"],
    outdir,
    bundle: true,
    platform: "node",
    sourcemap: "inline",
  });
  const options = { cwd: outdir, stdio: "inherit" };
  process.exitCode =
    spawnSync(process.execPath, ["--enable-source-maps", "--test"], options).status ?? 1;
} finally {
  rmSync(outdir, { recursive: true });
}
