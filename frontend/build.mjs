// Bundles the page into the Python package, with the licences of the libraries that went in.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL(".", import.meta.url));
const outdir = join(root, "../tb_opgraph/static");

const shared = {
  absWorkingDir: root,
  outdir,
  bundle: true,
  minify: true,
  metafile: true,
  legalComments: "none",
  target: ["chrome111", "firefox115", "safari16.4"],
};
const results = await Promise.all([
  build({ ...shared, entryPoints: { index: "src/index.tsx" }, format: "esm" }),
  build({ ...shared, entryPoints: { report: "src/report/index.tsx" }, format: "esm" }),
  build({ ...shared, entryPoints: { layout_worker: "src/workers/layout.ts" }, format: "iife" }),
]);

const inputs = results.flatMap((result) => Object.keys(result.metafile.inputs));
const folders = inputs.flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);

function notice(folder) {
  const read = (name) => readFileSync(join(root, folder, name), "utf8");
  const { name, version } = JSON.parse(read("package.json"));
  const licence = readdirSync(join(root, folder)).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} has no licence file`);
  return `${name} ${version}\n\n${read(licence).trim()}\n`;
}

const notices = [...new Set(folders)].sort().map(notice);
writeFileSync(
  join(outdir, "NOTICES.txt"),
  ["The page bundles these libraries.\n", ...notices].join(`\n${"-".repeat(80)}\n\n`),
);
