// Bundles the panel into the Python package. With --check, fails if that copy is out of date.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { build } from "esbuild";

const licence = readFileSync(new URL("node_modules/preact/LICENSE", import.meta.url), "utf8");
const origin = "Built from js/ by `npm run build`.";

const { outputFiles } = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: [
    { in: "src/index.tsx", out: "panel" },
    { in: "src/styles/index.css", out: "panel" },
  ],
  outdir: "../src/nbtasks/panel/static",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox113", "safari16.4"],
  banner: { js: `/* ${origin} Includes Preact:\n\n${licence}*/`, css: `/* ${origin} */` },
  write: false,
});

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8").replaceAll("\r\n", "\n") !== text) {
    console.error(`${path} is out of date. Run: npm run build`);
    process.exitCode = 1;
  }
}
