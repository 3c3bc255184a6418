import { defineConfig } from "vite";

export default defineConfig({
  // Relative URLs let a proxy serve the collector under any path.
  base: "./",
  // The content security policy allows no `data:` URLs.
  build: { assetsInlineLimit: 0, modulePreload: { polyfill: false } },
  server: { proxy: { "/api": process.env.PILOTLIGHT_COLLECTOR ?? "http://127.0.0.1:4040" } },
});
