import { readFileSync } from "node:fs";
import { defineConfig, type UserConfig } from "vite";

const page: UserConfig = {
  // Relative URLs let a proxy serve the collector under any path.
  base: "./",
  // The content security policy allows no `data:` URLs.
  build: { outDir: "dist/page", assetsInlineLimit: 0, modulePreload: { polyfill: false } },
  server: { proxy: { "/api": process.env.PILOTLIGHT_COLLECTOR ?? "http://127.0.0.1:4040" } },
};

/** One script and one style sheet, for HTML reports to hold. Each report is a copy of Preact, so it has the licence. */
const report = (): UserConfig => ({
  build: {
    outDir: "dist/report",
    lib: { entry: "src/report/main.tsx", formats: ["iife"], name: "report", fileName: () => "report.js", cssFileName: "report" },
    rolldownOptions: { output: { postBanner: `/*! Includes Preact.\n${readFileSync("node_modules/preact/LICENSE", "utf8")}*/` } },
  },
});

export default defineConfig(({ mode }) => (mode === "report" ? report() : page));
