import { execFileSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

export default defineConfig({
  testDir: "e2e",
  projects: [
    { name: "page", testIgnore: ["capture.spec.ts", "lines.spec.ts", "memory.spec.ts", "oidc.spec.ts", "patch.spec.ts", "waits.spec.ts", "bench.spec.ts", "clients/*"], outputDir: "test-results/page" },
    // tests/e2e/reports/files.rs runs this one, on captures of real containers.
    { name: "capture", testMatch: "capture.spec.ts", outputDir: "test-results/capture" },
    // tests/e2e/lines/languages.rs runs this one, on real programs and a git server.
    { name: "lines", testMatch: "lines.spec.ts", outputDir: "test-results/lines" },
    // tests/e2e/kills.rs runs this one, on a known OOM kill.
    { name: "memory", testMatch: "memory.spec.ts", outputDir: "test-results/memory" },
    // tests/e2e/kubernetes/teams.rs runs this one, with a cluster to ask for users' rights.
    { name: "oidc", testMatch: "oidc.spec.ts", outputDir: "test-results/oidc" },
    // tests/e2e/capture_service/timelines.rs runs this one, on a known timeline.
    { name: "patch", testMatch: "patch.spec.ts", outputDir: "test-results/patch" },
    // tests/e2e/web.rs runs this one, on known waits and throttling.
    { name: "waits", testMatch: "waits.spec.ts", outputDir: "test-results/waits" },
    // tests/e2e/clients.rs runs these two, which open no browser.
    { name: "grafana", testMatch: "grafana.spec.ts", outputDir: "test-results/grafana" },
    { name: "openapi", testMatch: "openapi.spec.ts", outputDir: "test-results/openapi" },
    // `cargo xtask bench ui` runs this one.
    { name: "bench", testMatch: "bench.spec.ts", outputDir: "test-results/bench", timeout: 600_000 },
  ],
  workers: 1,
  forbidOnly: true,
  reporter: "list",
  timeout: 90_000,
  expect: { timeout: 30_000 },
  use: {
    // tests/e2e/web.rs gives a collector that holds the stacks that the specs expect. Those that use e2e/rig start their own.
    baseURL: process.env.PILOTLIGHT_COLLECTOR,
    viewport: { width: 1280, height: 800 },
    locale: "en-GB",
    // Not UTC, so that a slip between local time and the API's shows.
    timezoneId: "Asia/Kolkata",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: execFileSync("sh", ["-c", "command -v chromium || { echo 'chromium is not on PATH' >&2; exit 1; }"], { encoding: "utf8" }).trim(),
      args: [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-domain-reliability",
        // With no GPU, drawing directly is cheaper than emulating one.
        "--disable-gpu",
        "--disable-sync",
        "--no-pings",
        "--no-proxy-server",
        // rebound.test stands for a site that has pointed its name at loopback, and localhost for an OIDC provider's.
        "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
    },
  },
});
