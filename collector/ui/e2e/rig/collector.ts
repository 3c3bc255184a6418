/** A real collector that one test has to itself, and the ways to give it profiles. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as withUi, variable } from "../ui";
import { Connection, encodePprof } from "./rpc";

export const MINUTE = 60_000;
const ROLES = ["agent", "push", "read", "capture"];
const SAMPLE_NANOSECONDS = 1e7;

export const tokenOf = (role: string) => `s3cret-for-${role}-0123456789`;
export const nanosOf = (time: number) => `${Math.round(time)}000000`;

export type Labels = Record<string, string>;
/** Folded stacks, each with the cores that it keeps busy, or its amount if the type is not `cpu`. */
export type Stacks = Record<string, number>;

export const podOf = (pod: string, more: Labels = {}): Labels => {
  const workload = pod.replace(/-[^-]*$/, "");
  return { namespace: "shop", workload, pod, container: "app", image: `${workload}:1`, node: "node-1", ...more };
};

export class Collector {
  /** A whole minute that has just passed. Tests place their data by it. */
  readonly epoch = Math.floor(Date.now() / MINUTE) * MINUTE;
  private readonly connections: Connection[] = [];
  private readonly pusher: Connection;

  private constructor(readonly url: string, private readonly process: ChildProcess, private readonly directory: string, private readonly guarded: boolean) {
    this.pusher = this.connect("push");
  }

  static async start(guarded: boolean, moreFlags: string[] = [], port = 0): Promise<Collector> {
    const directory = await mkdtemp(join(tmpdir(), "pilotlight-page-"));
    const flags = ["--listen", `127.0.0.1:${port}`, "--data-dir", join(directory, "data"), ...moreFlags];
    if (guarded) {
      await mkdir(join(directory, "tokens"));
      for (const role of ROLES) await writeFile(join(directory, "tokens", role), tokenOf(role));
      flags.push("--token-dir", join(directory, "tokens"));
    }
    const child = spawn(variable("COLLECTOR_BINARY"), ["collector", ...flags], { stdio: ["ignore", "ignore", "pipe"] });
    const url = await new Promise<string>((resolve, reject) => {
      let log = "";
      child.stderr.on("data", (text: Buffer) => {
        log += String(text);
        const found = /listening on (http:\S+) /.exec(log)?.[1];
        if (found) resolve(found);
      });
      child.on("error", reject).on("exit", () => reject(new Error(`the collector ended: ${log}`)));
    });
    return new Collector(url, child, directory, guarded);
  }

  async stop() {
    for (const connection of this.connections) connection.abort();
    if (this.process.kill()) await once(this.process, "exit");
    await rm(this.directory, { recursive: true });
  }

  connect(role: string): Connection {
    const connection = new Connection(this.url, this.guarded ? tokenOf(role) : undefined);
    this.connections.push(connection);
    return connection;
  }

  replaceToken(role: string) {
    return writeFile(join(this.directory, "tokens", role), tokenOf(`another-${role}`));
  }

  ago(minutes: number): number {
    return this.epoch - minutes * MINUTE;
  }

  /** From and to so many minutes ago, as a view has it. */
  range(from: number, to: number) {
    return { from: new Date(this.ago(from)).toISOString(), to: new Date(this.ago(to)).toISOString() };
  }

  /** One interval of one series, as an agent would send it. */
  async push(labels: Labels, start: number, end: number, stacks: Stacks, type = "cpu") {
    const countOf = (amount: number) => Math.round(type === "cpu" ? (amount * (end - start) * 1e6) / SAMPLE_NANOSECONDS : amount);
    const plain = {
      type,
      labels: { source: "ebpf", ...labels },
      startUnixNanos: nanosOf(start),
      endUnixNanos: nanosOf(end),
      period: type === "cpu" ? SAMPLE_NANOSECONDS : 1,
      stacks: Object.entries(stacks).map(([folded, amount]) => ({ frames: folded.split(";"), count: countOf(amount) })),
    };
    await this.pusher.call("IngestService/Push", { plain });
  }

  /** A steady load, from and to so many minutes ago. */
  async run(labels: Labels, [from, to]: [number, number], stacks: Stacks, { type = "cpu", seconds = 60 } = {}) {
    const starts = Array.from({ length: Math.round(((from - to) * 60) / seconds) }, (_, i) => this.ago(from) + 1000 * seconds * i);
    await Promise.all(starts.map((start) => this.push(labels, start, start + 1000 * seconds, stacks, type)));
  }

  /** A steady CPU load as an SDK would push it, whose frames are written `function@file`. `tags` has some stacks' own labels. */
  async runWithFiles(labels: Labels, [from, to]: [number, number], stacks: Stacks, tags: Record<string, Labels> = {}) {
    const frames = [...new Set(Object.keys(stacks).flatMap((folded) => folded.split(";")))];
    const strings = ["", "cpu", "nanoseconds", ...frames.flatMap((frame) => frame.split("@")), ...Object.values(tags).flatMap((own) => Object.entries(own).flat())];
    const labelsOf = (folded: string) => Object.entries(tags[folded] ?? {}).map(([key, value]) => ({ key: strings.indexOf(key), str: strings.indexOf(value) }));
    const kind = { type: 1, unit: 2 };
    const name = `${labels.workload ?? ""}{${Object.entries(labels).map((pair) => pair.join("=")).join(",")}}`;
    for (let minute = from; minute > to; minute--) {
      const body = encodePprof({
        stringTable: strings.map((text) => Buffer.from(text).toString("base64")),
        sampleType: [kind],
        periodType: kind,
        period: SAMPLE_NANOSECONDS,
        timeNanos: nanosOf(this.ago(minute)),
        durationNanos: nanosOf(MINUTE),
        function: frames.map((_, i) => ({ id: i + 1, name: 3 + 2 * i, filename: 4 + 2 * i })),
        location: frames.map((_, i) => ({ id: i + 1, line: [{ functionId: i + 1 }] })),
        sample: Object.entries(stacks).map(([folded, cores]) => ({ locationId: folded.split(";").map((frame) => frames.indexOf(frame) + 1).reverse(), value: [nanosOf(cores * MINUTE)], label: labelsOf(folded) })),
      });
      const response = await fetch(`${this.url}/ingest?${new URLSearchParams({ name, format: "pprof" }).toString()}`, { method: "POST", body: Buffer.from(body) });
      if (!response.ok) throw new Error(await response.text());
    }
  }
}

/** A test whose page is that of its own collector. */
export const test = withUi.extend<{ collector: Collector; guarded: boolean }>({
  guarded: [false, { option: true }],
  collector: async ({ guarded }, run) => {
    const collector = await Collector.start(guarded);
    await run(collector);
    await collector.stop();
  },
  baseURL: ({ collector }, run) => run(collector.url),
});
