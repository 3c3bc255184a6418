/** The calls of Grafana's Pyroscope data source and of Profiles Drilldown, made with Connect's own client. */

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createFileRegistry, fromBinary, fromJson, toJson, type DescMethodUnary, type DescService, type JsonObject } from "@bufbuild/protobuf";
import { FieldDescriptorProto_Type, FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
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
const TRACED = { start: START + 120_000, end: END + 120_000 };

interface Answers {
  ProfileTypes: { profileTypes: { ID: string }[] };
  LabelNames: { names: string[] };
  LabelValues: { names: string[] };
  Series: { labelsSet: { labels: { name: string; value: string }[] }[] };
  GetProfileStats: { dataIngested: boolean; oldestProfileTime: string; newestProfileTime: string };
  SelectMergeStacktraces: { flamegraph?: FlameGraph; pprof?: { profile: Pprof } };
  SelectMergeSpanProfile: { flamegraph?: FlameGraph };
  SelectMergeProfile: Pprof;
  SelectSeries: { series: { labels: { name: string; value: string }[]; points: { value: number; timestamp: string }[] }[] };
}

interface FlameGraph {
  names: string[];
  levels: { values: string[] }[];
  total: string;
  maxSelf: string;
}

interface Pprof {
  stringTable: string[];
  sampleType: { type: string; unit: string }[];
  sample: { locationId: string[]; value: string[] }[];
  location: { id: string; line: { functionId: string; line: string }[] }[];
  function: { id: string; name: string; filename: string }[];
}

interface Rendered {
  flamebearer: { names: string[]; levels: number[][] };
}

let service: DescService | undefined;

test.beforeAll(() => {
  const file = test.info().outputPath("descriptors.bin");
  execFileSync("protoc", ["--proto_path=../../proto", "--include_imports", `--descriptor_set_out=${file}`, "querier/querier.proto"]);
  const files = fromBinary(FileDescriptorSetSchema, readFileSync(file));
  // Pyroscope's copy of pprof's messages has strings where ours has bytes.
  const fields = files.file.flatMap(({ messageType }) => messageType).flatMap(({ field }) => field);
  for (const field of fields.filter(({ name }) => name === "string_table")) field.type = FieldDescriptorProto_Type.STRING;
  service = createFileRegistry(files).getService("querier.v1.QuerierService");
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
function paths({ names, levels }: Pick<FlameGraph, "names" | "levels">) {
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

/** Each stack's seconds, from its first value as the app reads it. */
function folded({ stringTable, sample, location, function: functions }: Pprof) {
  const nameOf = (id: string) => stringTable[Number(functions.find((one) => one.id === id)?.name)];
  const framesAt = (id: string) => location.find((one) => one.id === id)?.line.map(({ functionId }) => nameOf(functionId)) ?? [];
  return Object.fromEntries(sample.map(({ locationId, value }) => [locationId.flatMap(framesAt).reverse().join(";"), Number(value[0]) / SECOND]));
}

const callSite = (...names: string[]) => ({ callSite: names.map((name) => ({ name })) });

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
      for (const all of [[], [""], ["{}"]]) expect(await values("service_name", ...all)).toEqual(["db", "sshd.service", "web"]);
      expect(await values("pod", `{__profile_type__="${CPU}",service_name="web"}`)).toEqual(["web-1", "web-2"]);
      expect(await values("pod", '{__name__="memory"}', '{namespace=~"da.*"}')).toEqual(["db-0", "web-1"]);
      expect(await values("__profile_type__", '{pod="db-0"}')).toEqual([CPU, "wall:wall:count:wall:count"]);
      expect(await values("pod", '{__profile_type__=""}')).toEqual([]);
      expect((await call("LabelValues", { name: "service_name" })).names).toEqual(["db", "old", "sshd.service", "web"]);
    });

    test("every series is under a service, whose selectors may end in a comma", async () => {
      const sets = async (request: JsonObject) => (await call("Series", { ...MINUTE, ...request })).labelsSet.map(({ labels }) => labels.map(({ value }) => value).join(" "));
      const services = await sets({ labelNames: ["service_name", "__profile_type__"], matchers: [] });
      expect(services.filter((set) => set.startsWith(CPU))).toEqual([`${CPU} db`, `${CPU} sshd.service`, `${CPU} web`]);
      expect(services.filter((set) => set.endsWith(" db"))).toEqual([`${CPU} db`, "wall:wall:count:wall:count db"]);
      expect(await sets({ labelNames: ["pod", "image"], matchers: [`{__profile_type__="${CPU}", service_name="web",}`] })).toEqual(["web:1 web-1", "web:2 web-2"]);
      expect(await sets({ matchers: ['{service_name="sshd.service"}'] })).toEqual([`process_cpu ${CPU} sshd.service sshd.service`]);
      expect((await graph({ labelSelector: '{service_name="sshd.service",}' }))?.total).toBe("100000000");
      expect(await values("unit", `{__profile_type__="${CPU}",service_name=~"ssh.*",}`)).toEqual(["sshd.service"]);
    });

    test("the app is told from when there is data", async () => {
      const { dataIngested, oldestProfileTime, newestProfileTime } = await call("GetProfileStats", {});
      expect(dataIngested).toBe(true);
      expect(Math.abs(Number(oldestProfileTime) - (START - 3 * 3_600_000))).toBeLessThanOrEqual(10_000);
      expect(Number(newestProfileTime)).toBeGreaterThanOrEqual(TRACED.start);
      expect(Number(newestProfileTime)).toBeLessThanOrEqual(Date.now());
      const empty = client({ useBinaryFormat, baseUrl: GUARDED }, { authorization: `Bearer ${token("read")}` });
      expect((await empty("GetProfileStats", {})).dataIngested).toBe(false);
    });

    test("pprof has one value for each stack, and a call site keeps the stacks under it", async () => {
      const asked = { profileTypeID: CPU, labelSelector: '{pod="web-1"}', ...MINUTE };
      const all = await call("SelectMergeProfile", asked);
      expect(all.sampleType.map(({ type, unit }) => [type, unit].map((index) => all.stringTable[Number(index)]))).toEqual([["cpu", "nanoseconds"]]);
      expect(folded(all)).toEqual({ "web;main": 12, "web;main;parse": 30, "web;main;parse;parse": 6, "web;main;render": 12 });
      expect((await call("SelectMergeStacktraces", { ...asked, format: "PROFILE_FORMAT_PPROF" })).pprof?.profile).toEqual(all);
      const under = async (...names: string[]) => folded(await call("SelectMergeProfile", { ...asked, stackTraceSelector: callSite(...names) }));
      expect(await under("web", "main", "parse")).toEqual({ "web;main;parse": 30, "web;main;parse;parse": 6 });
      expect(await under("main", "parse")).toEqual({});
      expect((await graph({ stackTraceSelector: callSite("db", "scan", ODD) }))?.total).toBe("15000000000");
      const host = await call("SelectMergeProfile", { ...asked, labelSelector: '{unit="sshd.service"}' });
      expect([host.stringTable[Number(host.function[0]?.filename)], host.location[0]?.line[0]?.line]).toEqual(["sshd.c", "7"]);
    });

    test("a span's or a trace's ID gives its own stacks", async () => {
      const asked = { profileTypeID: CPU, labelSelector: '{service_name="web"}', ...TRACED };
      const ofSpans = async (...spanSelector: string[]) => (await call("SelectMergeSpanProfile", { ...asked, spanSelector })).flamegraph;
      const one = await ofSpans("A".repeat(16));
      expect(one && paths(one)).toEqual({ "/total": [3, 0], "/total/web": [3, 0], "/total/web/serve": [3, 0], "/total/web/serve/pay": [3, 3] });
      expect((await ofSpans("a".repeat(16), "c".repeat(16)))?.total).toBe("5000000000");
      expect(await ofSpans("d".repeat(16))).toBeUndefined();
      expect(await failure(ofSpans())).toMatch(/^InvalidArgument: give the ID of a span/);
      expect(await graph({ ...asked, spanSelector: ["a".repeat(16)] })).toEqual(one);
      expect((await graph({ ...asked, traceIdSelector: ["2".repeat(32)] }))?.total).toBe("2000000000");
      expect(folded(await call("SelectMergeProfile", { ...asked, traceIdSelector: ["1".repeat(32)] }))).toEqual({ "web;serve;pay": 3, "web;serve;refund": 1 });
    });

    test("a sample's label is completed like any other", async () => {
      expect((await call("LabelValues", { name: "endpoint", matchers: ['{service_name="web"}'], ...TRACED })).names).toEqual(["GET /cart", "POST /pay"]);
      expect((await call("LabelNames", { matchers: ['{service_name="web"}'], ...TRACED })).names).toContain("endpoint");
    });

    test("a sample's label is selected and grouped by like any other", async () => {
      expect((await graph({ labelSelector: '{endpoint="POST /pay"}', ...TRACED }))?.total).toBe("4000000000");
      expect(await lines({ groupBy: ["endpoint"], ...TRACED })).toEqual([["endpoint=POST /pay", "10s 0.4"], ["endpoint=GET /cart", "10s 0.2"]]);
    });

    test("a hundred panels can load at once", async () => {
      const panels = await Promise.all(Array.from({ length: 100 }, () => lines({ labelSelector: '{pod="web-1",}', groupBy: ["pod"], limit: 10, step: 60 })));
      for (const panel of panels) expect(panel).toEqual([["pod=web-1", "60s 1"]]);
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
      expect(await lines(old), "data of three hours ago has its ten seconds").toEqual([["", "20s 2, 35s 2"]]);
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
        [{ spanSelector: ["9a517183f26a0|.*"] }, /^InvalidArgument: give each span_id as 16 hex digits/],
        [{ traceIdSelector: ["9a517183f26a089d"] }, /^InvalidArgument: give each trace_id as 32 hex digits/],
        [{ spanSelector: Array<string>(201).fill("a".repeat(16)) }, /^InvalidArgument: .*limit of 200/],
        [{ profileIdSelector: ["1"] }, /^Unimplemented: .*no profile IDs/],
        [{ stackTraceSelector: { frameFilter: {} } }, /^Unimplemented: .*filter frames/],
        [{ stackTraceSelector: { goPgo: {} } }, /^Unimplemented: .*default.pgo/],
        [{ format: "PROFILE_FORMAT_TREE" }, /^Unimplemented: .*format/],
        [{ format: 5 }, /^Unimplemented: .*format/],
      ] as [JsonObject, RegExp][]) {
        expect(await failure(graph(request))).toMatch(expected);
      }
      expect(await failure(lines({ stackTraceSelector: callSite("web") }))).toMatch(/^Unimplemented: .*frames/);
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
  const byHand = { profile_typeID: CPU, label_selector: '{pod="db-0"}', ...MINUTE, step: "60", limit: null, exemplarType: "EXEMPLAR_TYPE_INDIVIDUAL" };
  expect(await (await post("SelectSeries", byHand)).json()).toEqual({ series: [{ labels: [], points: [{ value: 15 * SECOND, timestamp: String(END) }] }] });
  const [broken, other] = [await post("SelectSeries", { start: "soon" }), await post("SelectHeatmap", {})];
  expect([broken.status(), await broken.json()]).toMatchObject([400, { code: "invalid_argument" }]);
  expect([other.status(), await other.json()]).toMatchObject([501, { code: "unimplemented" }]);
  expect((await post("SelectMergeStacktraces", { ...byHand, format: "PROFILE_FORMAT_FUNCTIONS" })).status()).toBe(501);
  const mixed = { ...byHand, maxNodes: 16_384, stackTraceSelector: { call_site: [{ name: "db" }] } };
  expect(folded((await (await post("SelectMergeProfile", mixed)).json()) as Pprof)).toEqual({ [`db;scan;${ODD}`]: 15 });
});

test("the app starts with its default settings, and is told that others are not saved", async ({ request }) => {
  for (const path of ["/settings.v1.SettingsService/Get", "/capabilities.v1.FeatureFlagsService/GetFeatureFlags"]) {
    const answer = await request.post(path, { data: {} });
    expect([answer.status(), await answer.json()]).toEqual([200, {}]);
  }
  const saved = await request.post("/settings.v1.SettingsService/Set", { data: { setting: { name: "pluginSettings", value: "{}" } } });
  expect([saved.status(), await saved.json()]).toMatchObject([501, { code: "unimplemented", message: expect.stringContaining("does not store") }]);
});

test("a profile is rendered in plain numbers", async ({ request }) => {
  const params = { query: `${CPU}{service_name="db",}`, from: START, until: END, "max-nodes": 100, format: "json" };
  const render = (more: object = {}) => request.get("/pyroscope/render", { params: { ...params, ...more } });
  const all = 15 * SECOND;
  const expected = {
    version: 1,
    flamebearer: { names: ["total", "db", "scan", ODD], levels: [[0, all, 0, 0], [0, all, 0, 1], [0, all, 0, 2], [0, all, all, 3]], numTicks: all, maxSelf: all },
    metadata: { format: "single", name: "cpu", units: "samples", sampleRate: SECOND, spyName: "" },
  };
  expect(await (await render()).json()).toEqual(expected);
  expect(await (await render({ from: START / 1000, until: END / 1000 })).json()).toEqual(expected);
  expect(await (await render({ query: HEAP })).json()).toMatchObject({ flamebearer: { numTicks: 2000 }, metadata: { units: "bytes" } });
  expect((await render({ format: "dot" })).status()).toBe(501);
  expect(await (await render({ from: "soon" })).json()).toMatchObject({ code: "invalid_argument", message: expect.stringContaining("from") });
  const guarded = (role: string) => request.get(`${GUARDED}/pyroscope/render`, { params, headers: { authorization: `Basic ${btoa(`grafana:${token(role)}`)}` } });
  expect(await (await guarded("read")).json()).toMatchObject({ flamebearer: { names: ["total"], levels: [[0, 0, 0, 0]], numTicks: 0 } });
  expect((await guarded("push")).status()).toBe(403);
});

test("a comparison has both sides of each bar", async ({ request }) => {
  const params = { leftQuery: `${CPU}{pod="web-1"}`, leftFrom: START, leftUntil: START + 10_000, rightQuery: `${CPU}{pod=~"web-2|db-0"}`, rightFrom: START, rightUntil: END };
  const diff = (more: object = {}) => request.get("/pyroscope/render-diff", { params: { ...params, ...more } });
  const answer = (await (await diff()).json()) as Rendered;
  expect(answer).toMatchObject({ leftTicks: 10 * SECOND, rightTicks: 25 * SECOND, flamebearer: { numTicks: 35 * SECOND }, metadata: { format: "double" } });
  // Grafana places a bar by the sum of its two sides. `self` picks the side whose self value is kept.
  const summed = ({ names, levels }: Rendered["flamebearer"], self: number) => {
    const barsOf = (row: number[]) => Array.from({ length: row.length / 7 }, (_, bar) => (field: number) => row[7 * bar + field] ?? NaN);
    return paths({ names, levels: levels.map((row) => ({ values: barsOf(row).flatMap((at) => [at(0) + at(3), at(1) + at(4), at(self), at(6)].map(String)) })) });
  };
  const [left, right] = [summed(answer.flamebearer, 2), summed(answer.flamebearer, 5)];
  expect(Object.fromEntries(Object.entries(left).map(([path, values]) => [path, [...values, right[path]?.[1]]]))).toEqual({
    "/total": [35, 0, 0],
    "/total/db": [15, 0, 0],
    "/total/db/scan": [15, 0, 0],
    [`/total/db/scan/${ODD}`]: [15, 0, 15],
    "/total/web": [20, 0, 0],
    "/total/web/main": [20, 2, 0],
    "/total/web/main/parse": [6, 5, 0],
    "/total/web/main/parse/parse": [1, 1, 0],
    "/total/web/main/render": [12, 2, 10],
  });
  expect(answer.flamebearer.levels[1]).toEqual([0, 0, 0, 0, 15 * SECOND, 0, 1, 0, 10 * SECOND, 0, 0, 10 * SECOND, 0, 4]);
  const pruned = (await (await diff({ "max-nodes": 2 })).json()) as Rendered;
  expect(pruned.flamebearer.levels[0]).toEqual([0, 10 * SECOND, 0, 0, 25 * SECOND, 0, 0]);
  expect(pruned.flamebearer.levels.flat().length).toBeLessThanOrEqual(3 * 7);
  expect(await (await diff({ rightQuery: HEAP })).json()).toMatchObject({ message: expect.stringContaining("different profile types") });
});
