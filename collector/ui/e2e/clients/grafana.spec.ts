/** The calls of Grafana's Pyroscope data source, made with Connect's own client. */

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createFileRegistry, fromBinary, fromJson, toJson, type DescMethodUnary, type DescService, type JsonObject } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { compressionGzip, createConnectTransport, type ConnectTransportOptions } from "@connectrpc/connect-node";
import { expect, test } from "@playwright/test";
import { COLLECTOR, END, GUARDED, START, token } from "./setting";

const CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const HEAP = "memory:inuse_space:bytes:space:bytes";
const CYCLES = "cycles%3Au:cycles%3Au:count:cycles%3Au:count";
const ODD = '</script>"<module>" שלום';
const SECOND = 1e9;
const MINUTE = { start: START, end: END };

interface Answers {
  ProfileTypes: { profileTypes: { ID: string }[] };
  LabelNames: { names: string[] };
  LabelValues: { names: string[] };
  SelectMergeStacktraces: { flamegraph?: FlameGraph };
  SelectSeries: { series: { labels: { name: string; value: string }[]; points: { value: number; timestamp: string }[] }[] };
}

interface FlameGraph {
  names: string[];
  levels: { values: string[] }[];
  total: string;
  maxSelf: string;
}

let service: DescService | undefined;

test.beforeAll(() => {
  const file = test.info().outputPath("descriptors.bin");
  execFileSync("protoc", ["--proto_path=../../proto", `--descriptor_set_out=${file}`, "querier/querier.proto"]);
  service = createFileRegistry(fromBinary(FileDescriptorSetSchema, readFileSync(file))).getService("querier.v1.QuerierService");
});

function client(options: Partial<ConnectTransportOptions>, headers: Record<string, string> = {}) {
  const transport = createConnectTransport({ baseUrl: COLLECTOR, httpVersion: "1.1", jsonOptions: { ignoreUnknownFields: false }, ...options } as ConnectTransportOptions);
  return async <Name extends keyof Answers>(name: Name, request: JsonObject) => {
    const method = service?.methods.find((method) => method.name === name) as DescMethodUnary;
    const { message } = await transport.unary(method, undefined, undefined, headers, fromJson(method.input, request));
    return toJson(method.output, message, { alwaysEmitImplicit: true }) as unknown as Answers[Name];
  };
}

/** The code and the message. */
async function failure(call: Promise<unknown>) {
  const error = ConnectError.from(await call.then(() => "it did not fail", (error: unknown) => error));
  return `${Code[error.code]}: ${error.rawMessage}`;
}

/** Each path's total and self seconds. As in Grafana, a bar's parent is the one above it that spans it. */
function paths({ names, levels }: FlameGraph) {
  const found: Record<string, number[]> = {};
  let above = [{ path: "", start: 0, end: Infinity }];
  for (const { values } of levels) {
    const row: typeof above = [];
    for (let at = 0; at < values.length; at += 4) {
      const [gap = NaN, total = NaN, self = NaN, name = NaN] = values.slice(at, at + 4).map(Number);
      const start = (row.at(-1)?.end ?? 0) + gap;
      const parent = above.find((bar) => bar.start <= start && start + total <= bar.end);
      const path = `${parent?.path ?? "no parent"}/${names[name] ?? "no name"}`;
      row.push({ path, start, end: start + total });
      found[path] = [total / SECOND, self / SECOND];
    }
    above = row;
  }
  return found;
}

for (const [encoding, useBinaryFormat] of [["protobuf", true], ["JSON", false]] as const) {
  test.describe(encoding, () => {
    const call = client({ useBinaryFormat });
    const graph = async (request: JsonObject) => (await call("SelectMergeStacktraces", { profileTypeID: CPU, ...MINUTE, ...request })).flamegraph;
    const values = async (name: string, ...matchers: string[]) => (await call("LabelValues", { name, matchers, ...MINUTE })).names;

    /** By labels, each point's seconds since the start and its value. For CPU time that is in cores, by Grafana's sum. */
    async function lines(request: JsonObject) {
      const asked = { profileTypeID: CPU, step: 10, ...MINUTE, ...request };
      const shown = (value: number) => (asked.profileTypeID === CPU ? value / asked.step / SECOND : value);
      return (await call("SelectSeries", asked)).series.map(({ labels, points }) => [
        labels.map(({ name, value }) => `${name}=${value}`).join(),
        points.map(({ timestamp, value }) => `${(Number(timestamp) - asked.start) / 1000}s ${shown(value)}`).join(", "),
      ]);
    }

    test("types have the IDs that Grafana knows, with CPU time first", async () => {
      const { profileTypes } = await call("ProfileTypes", MINUTE);
      expect(profileTypes[0]).toEqual({ ID: CPU, name: "process_cpu", sampleType: "cpu", sampleUnit: "nanoseconds", periodType: "cpu", periodUnit: "nanoseconds" });
      expect(profileTypes.map(({ ID }) => ID)).toEqual([
        CPU, CYCLES, HEAP, "offcpu:offcpu:nanoseconds:offcpu:nanoseconds", "wall:wall:count:wall:count", "wall:wall:nanoseconds:wall:nanoseconds",
      ]);
      expect(await call("ProfileTypes", {})).toEqual({ profileTypes });
      // This is the health check.
      expect(await call("ProfileTypes", { start: 1000, end: 4000 })).toEqual({ profileTypes: [] });
    });

    test("labels are completed within a type and a selector", async () => {
      const { names } = await call("LabelNames", { matchers: [`{__profile_type__="${HEAP}"}`], ...MINUTE });
      expect(names).toEqual(["__name__", "__profile_type__", "image", "namespace", "pod", "service_name", "workload"]);
      for (const all of [[], [""], ["{}"]]) expect(await values("service_name", ...all)).toEqual(["db", "web"]);
      expect(await values("pod", `{__profile_type__="${CPU}",service_name="web"}`)).toEqual(["web-1", "web-2"]);
      expect(await values("pod", '{__name__="memory"}', '{namespace=~"da.*"}')).toEqual(["db-0", "web-1"]);
      expect(await values("__profile_type__", '{pod="db-0"}')).toEqual([CPU, "wall:wall:count:wall:count"]);
      expect(await values("pod", '{__profile_type__=""}')).toEqual([]);
      expect((await call("LabelValues", { name: "service_name" })).names).toEqual(["db", "old", "web"]);
    });

    test("a flame graph has every stack in its place", async () => {
      const all = await graph({ labelSelector: "{}" });
      expect(all).toMatchObject({ total: "85100000000", maxSelf: "30000000000" });
      expect(all && paths(all)).toEqual({
        "/total": [85.1, 0],
        "/total/db": [15, 0],
        "/total/db/scan": [15, 0],
        [`/total/db/scan/${ODD}`]: [15, 15],
        "/total/main": [0.1, 0.1],
        "/total/web": [70, 0],
        "/total/web/main": [70, 12],
        "/total/web/main/parse": [36, 30],
        "/total/web/main/parse/parse": [6, 6],
        "/total/web/main/render": [22, 22],
      });
      for (const same of [{}, { maxNodes: -1 }, { maxNodes: 1e12 }, { stackTraceSelector: {} }] as JsonObject[]) expect(await graph(same)).toEqual(all);
      const pruned = await graph({ labelSelector: '{service_name="web", pod!="web-2"}', maxNodes: 3, end: START + 10_000 });
      expect(pruned && paths(pruned)).toEqual({ "/total": [10, 0], "/total/web": [10, 0], "/total/web/main": [10, 2], "/total/web/main/[other]": [8, 8] });
      for (const labelSelector of ['{pod="none"}', `{__profile_type__="${HEAP}"}`]) expect(await graph({ labelSelector })).toBeUndefined();
    });

    test("values keep their unit and all their digits", async () => {
      expect((await graph({ profileTypeID: HEAP }))?.total).toBe("2000");
      expect((await graph({ profileTypeID: CYCLES }))?.total).toBe("9007199254740993");
      const profileTypeID = "wall:wall:count:wall:count";
      expect((await graph({ profileTypeID, labelSelector: '{pod="db-0"}' }))?.total).toBe("7");
      expect(await failure(graph({ profileTypeID }))).toMatch(/^InvalidArgument: series in nanoseconds match/);
      expect(await failure(graph({ profileTypeID: "offcpu:offcpu:nanoseconds::" }))).toMatch(/^InvalidArgument: .*64-bit/);
    });

    test("series give the right cores, whatever the step and the range", async () => {
      const labelSelector = '{pod="web-1"}';
      expect(await lines({ labelSelector, step: 30 })).toEqual([["", "30s 1, 60s 1"]]);
      // Grafana's default step is no multiple of ten seconds, and its ranges cut steps.
      expect(await lines({ labelSelector, step: 15, start: START + 12_000, end: END - 8000 })).toEqual([["", "8s 1, 28s 1, 40s 1"]]);
      const old = { start: START - 3 * 3_600_000, end: END - 3 * 3_600_000 - 25_000, step: 15 };
      await expect.poll(() => lines(old), "older data has steps of a minute").toEqual([["", "35s 2"]]);
    });

    test("series are grouped, largest first, and a level has its readings", async () => {
      expect(await lines({ groupBy: ["service_name"], step: 60, limit: 2, labelSelector: '{pod!="web-2"}' })).toEqual([
        ["service_name=web", "60s 1"],
        ["service_name=db", "60s 0.25"],
      ]);
      expect(await lines({ groupBy: ["pod", "namespace", "absent"], labelSelector: '{image="web:2"}' })).toEqual([
        ["namespace=shop,pod=web-2", "30s 0.5, 40s 0, 50s 0, 60s 0.5"],
      ]);
      expect(await lines({ profileTypeID: HEAP, step: 15 })).toEqual([["", "20s 1000, 60s 3000"]]);
      expect(await lines({ labelSelector: '{pod="none"}' })).toEqual([]);
    });

    test("a wrong request is told what is wrong", async () => {
      for (const [request, expected] of [
        [{ labelSelector: "{pod=web}" }, /^InvalidArgument: cannot read the selector `\{pod=web\}`.* like '\{namespace/],
        [{ labelSelector: "cpu{}" }, /^InvalidArgument: .*in braces/],
        [{ labelSelector: `{pod="${"x".repeat(9000)}"}` }, /^InvalidArgument: .*limit of 8192 bytes/],
        [{ profileTypeID: "cpu" }, /^InvalidArgument: the profile type is not an ID/],
        [{ start: END, end: START }, /^InvalidArgument: the range is backwards/],
        [{ end: END * 1000 }, /^InvalidArgument: .*give Unix milliseconds/],
        [{ start: 0, end: 0 }, /^InvalidArgument: give a start and an end/],
        [{ spanSelector: ["9a517183f26a089d"] }, /^Unimplemented: .*span/],
        [{ stackTraceSelector: { callSite: [{}] } }, /^Unimplemented: .*frames/],
      ] as [JsonObject, RegExp][]) {
        expect(await failure(graph(request))).toMatch(expected);
      }
      for (const step of [0, -1, "NaN", 1e300]) expect(await failure(lines({ step }))).toMatch(/^InvalidArgument: give a step/);
    });

    test("a reader's token works as a header or as a password", async () => {
      const check = (headers: Record<string, string>) => client({ useBinaryFormat, baseUrl: GUARDED }, headers)("ProfileTypes", {});
      const basic = (role: string) => ({ authorization: `Basic ${btoa(`grafana:${token(role)}`)}` });
      expect(await check(basic("read"))).toEqual({ profileTypes: [] });
      expect(await check({ authorization: `Bearer ${token("read")}` })).toEqual({ profileTypes: [] });
      expect(await failure(check({}))).toMatch(/^Unauthenticated: this needs a token/);
      expect(await failure(check(basic("push")))).toMatch(/^PermissionDenied: .*the role `read`/);
    });

    test("requests may be gzipped, and come over HTTP/2", async () => {
      const other = client({ useBinaryFormat, httpVersion: "2", sendCompression: compressionGzip, compressMinBytes: 0 });
      expect(await other("LabelValues", { name: "unit", ...MINUTE })).toEqual({ names: ["sshd.service"] });
      expect(await failure(other("LabelValues", { name: "x".repeat(70_000) }))).toMatch(/^InvalidArgument: .*65536 bytes once inflated/);
    });
  });
}

test("JSON may be written by hand, and other calls are not served", async ({ request }) => {
  const post = (name: string, data: object) => request.post(`/querier.v1.QuerierService/${name}`, { data });
  const byHand = { profile_typeID: CPU, label_selector: '{pod="db-0"}', ...MINUTE, step: "60", limit: null, exemplarType: "EXEMPLAR_TYPE_NONE" };
  expect(await (await post("SelectSeries", byHand)).json()).toEqual({ series: [{ labels: [], points: [{ value: 15 * SECOND, timestamp: String(END) }] }] });
  const [broken, other] = [await post("SelectSeries", { start: "soon" }), await post("SelectHeatmap", {})];
  expect([broken.status(), await broken.json()]).toMatchObject([400, { code: "invalid_argument" }]);
  expect([other.status(), await other.json()]).toMatchObject([501, { code: "unimplemented" }]);
});
