/** Holds the served OpenAPI document to what the collector takes and gives. */

import { expect, test } from "@playwright/test";
import { Validator } from "@seriousme/openapi-schema-validator";
import { Description, type Call, type Document, type Query, type Route } from "./description";
import { COLLECTOR, END, GUARDED, START, setting, token } from "./setting";

const CAPTURE = setting("CAPTURE");
const seconds = (millis: number) => String(millis / 1000);
const RANGE = { from: seconds(START), to: seconds(END) };
const TOMORROW = END + 86_400_000;
const FILE = `web;main;parse;parse 3\nweb;main;render 5\nweb;idle 4\n`;
const START_CAPTURE = { namespace: "shop", pods: ["web-1"], duration: "10m" };

/** For each parameter, a value that changes the answer to one of a route's `queries`. */
const VALUES: Query = {
  query: '{pod="db-0"}', from: seconds(START + 30_000), to: seconds(START + 20_000),
  capture: CAPTURE, target: "1", event: "offcpu", original: "1", before: CAPTURE,
  base_query: '{pod="web-1"}', base_from: seconds(START + 40_000), base_to: seconds(START + 50_000),
  base_capture: CAPTURE, base_target: "1", base_event: "offcpu", compare: "absolute", warm_up: "skip",
  focus: ["main", "parse"], hide: ["main", "render"], fold: "true", max_nodes: "1", invert: "true", own: "true", function: "parse",
  // The path to `parse`, under `web` and `main`.
  zoom: "exqv6q-9cb4rz",
  sort: "name", limit: "1", search: "^r", step: "30s", by: "pod", format: "json",
  idle: "true", patch_from: "1s", patch_to: "1s", wait: "lock", only_new: "true", revision: process.env.OLD_REVISION ?? "",
};

/** Queries that a route answers, of those that it has the parameters for. */
function queries({ path }: Route, names: string[]): Query[] {
  // These refuse a function that has no samples.
  const ofOneFunction: Query[] = [
    { function: "parse" }, { function: "main" }, ...(names.includes("revision") ? [{ function: "tax" }] : []),
    { function: "main", capture: CAPTURE }, { function: "main", capture: CAPTURE, event: "offcpu" }, { function: "main", capture: CAPTURE, patch_to: "2s" },
  ];
  const all: Query[] = /\/(function|source)$/.test(path) ? ofOneFunction : [
    {}, { by: "pod" }, { max_nodes: "4" }, { capture: CAPTURE }, { base_capture: CAPTURE, ...(names.includes("format") && { format: "svg" }) }, { base_query: "cpu", search: "parse" }, { from: "4h" },
    { function: "main" }, { base_query: "cpu", format: "svg" }, { query: '{pod="none"}' },
    ...(names.includes("capture") ? [{ capture: CAPTURE }] : [{}]).flatMap((of) => [{ ...of, event: "offcpu" }, { ...of, patch_to: "2s" }]),
    { query: '{workload="held"}' }, { query: 'offcpu{workload="held"}', sort: "total" },
    // The captures are made after the stored minute.
    { to: seconds(TOMORROW) }, { from: seconds(TOMORROW), to: seconds(TOMORROW + 1000) },
  ];
  const always = { ...(names.includes("from") && RANGE), ...(names.includes("id") && { id: CAPTURE }) };
  return all.filter((query) => Object.keys(query).every((name) => names.includes(name))).map((query) => ({ ...always, ...query }));
}

function body({ operationId, requestBody }: Route): Call["body"] {
  const json: Record<string, object> = { startCapture: START_CAPTURE, logIn: { token: token("read") } };
  return json[operationId] ?? (requestBody && FILE);
}

let api: Description;

function route(id: string): Route {
  const found = api.routes.find(({ operationId }) => operationId === id);
  if (!found) throw new Error(`there is no operation ${id}`);
  return found;
}

/** The others send a browser to a provider of logins and back, which oidc.spec.ts follows. */
const answering = () => api.routes.filter(({ responses }) => 200 in responses);
const parameters = (route: Route) => (route.parameters ?? []).map((parameter) => api.resolve(parameter));
/** Only an OOM kill's capture has an account, and a timeline is of one target. */
function ownQuery({ operationId }: Route, query: Query): Query {
  if (operationId === "getKillAccount" && query.id === CAPTURE) return { id: setting("KILL") };
  return ["getCaptureTimeline", "getCaptureTrace"].includes(operationId) ? { target: "0", ...query } : query;
}
const ask = (route: Route, query: Query, more: Call = {}) => api.call(COLLECTOR, route, { query: ownQuery(route, query), body: body(route), ...more });

async function answer(route: Route, query: Query) {
  const { status, text, what } = await ask(route, query);
  if (status !== 200) throw new Error(what);
  return text;
}

test.beforeAll(async () => {
  api = new Description((await (await fetch(`${COLLECTOR}/api/v1/openapi.json`)).json()) as Document);
});

test("it is OpenAPI 3.1, and has exactly the collector's own routes", async () => {
  const validator = new Validator();
  expect(await validator.validate({ ...structuredClone(api.document) })).toEqual({ valid: true });
  expect(validator.version).toBe("3.1");
  // The rest are the page, gRPC, MCP and Pyroscope's protocols.
  const served = (JSON.parse(setting("ROUTES")) as string[]).filter((route) => !/ \/(mcp)?$|\/ingest$| \/pyroscope\/|\.v1(alpha)?\./.test(route));
  expect(api.routes.map(({ method, path }) => `${method} ${path}`).sort()).toEqual(served.sort());
});

test("each parameter is read, and the answers have the described fields and no others", async () => {
  // So that there are two captures to list, and one answer is an error.
  await answer(route("startCapture"), {});
  await ask(route("getCapture"), {});
  // Some fields are only for a team, or for a user of the cluster.
  const asTeam = (id: string, token: string) => api.call(setting("TEAMS_COLLECTOR"), route(id), { headers: { authorization: `Bearer ${token}` } });
  await asTeam("listTargets", token("read"));
  await asTeam("getSession", "token.of.a-user-of-the-cluster");
  const unread = [];
  for (const each of answering()) {
    const all = queries(each, parameters(each).map(({ name }) => name));
    const plain = await Promise.all(all.map((query) => answer(each, query)));
    for (const { name } of parameters(each).filter(({ name }) => name !== "id" && name !== "type")) {
      const changes = async () => {
        for (const [index, query] of all.entries()) {
          const { status, text } = await ask(each, { ...query, [name]: VALUES[name] ?? [] });
          if (status === 200 && text !== plain[index]) return true;
        }
        return false;
      };
      if (!(await changes())) unread.push(`${name} of ${each.path}`);
    }
  }
  expect(unread, "parameters that changed no answer").toEqual([]);
  expect([...api.unseen.values()], "fields that no answer had").toEqual([]);
});

test("parameters have the described defaults, choices and bounds", async () => {
  const wrong: string[] = [];
  for (const each of answering().filter((route) => route.parameters)) {
    const [query = {}] = queries(each, parameters(each).map(({ name }) => name));
    const plain = await answer(each, query);
    for (const { name, required, schema } of parameters(each)) {
      const { enum: choices = [], minimum, maximum, maxItems } = schema;
      const check = async (value: string | number | string[], expected: number) => {
        const { status, what } = await ask(each, { ...query, [name]: Array.isArray(value) ? value : String(value) });
        if (status !== expected) wrong.push(what);
      };
      if (schema.default !== undefined && !(name in query)) {
        if ((await answer(each, { ...query, [name]: String(schema.default) })) !== plain) wrong.push(`the default ${name} of ${each.path}`);
      }
      for (const good of [...choices, minimum, maximum]) if (good !== undefined) await check(good, good === "pgo" ? 400 : 200);
      for (const bad of [minimum === undefined ? minimum : minimum - 1, maximum && maximum + 1]) if (bad !== undefined) await check(bad, 400);
      if (choices.length > 0 || schema.type === "boolean" || name === "type") await check("other", 400);
      if (name === "type") await check("samples", 200);
      if (maxItems) await check(Array<string>(maxItems).fill("main"), 200);
      if (maxItems) await check(Array<string>(maxItems + 1).fill("main"), 400);
      if (required) await check([], 400);
    }
  }
  expect(wrong).toEqual([]);
});

test("each route needs the described role", async () => {
  for (const each of answering()) {
    const role = each.security?.[0]?.token?.[0];
    const status = async (headers: Record<string, string>) => (await api.call(GUARDED, each, { body: body(each), headers })).status;
    const as = (role: string) => status({ authorization: `Bearer ${token(role)}` });
    const found = role ? [await status({}), await as(role === "read" ? "push" : "read"), [401, 403].includes(await as(role))] : [await status({})];
    expect(found, each.operationId).toEqual(role ? [401, 403, false] : [200]);
    expect(await status({ origin: "http://127.0.0.1:1" }), each.operationId).toBe(403);
  }
});

test("errors are described", async () => {
  const start = route("startCapture");
  const { id } = JSON.parse(await answer(start, {})) as { id: string };
  const misspelt = { pod: "web-1" };
  for (const [operation, query, more, status] of [
    ["getTimeline", { query: "cpu{" }, {}, 400],
    ["getFileFunctions", {}, { body: "" }, 400],
    ["startCapture", {}, { body: misspelt }, 400],
    ["logIn", {}, { body: {} }, 400],
    ["startCapture", {}, { body: { namespace: "none" } }, 404],
    ["beginLogin", {}, {}, 404],
    ["getCapture", { id: "0000000000000001" }, {}, 404],
    ["getKillAccount", { id }, {}, 404],
    ["getCaptureOriginal", { id }, {}, 404],
    ["getFlameGraph", { capture: id }, {}, 409],
  ] as [string, Query, Call, number][]) {
    const { status: found, what } = await ask(route(operation), query, more);
    expect(found, what).toBe(status);
  }
  const schema = start.requestBody?.content["application/json"]?.schema ?? {};
  expect([START_CAPTURE, misspelt].map((request) => api.problems(schema, request) === null)).toEqual([true, false]);
});

test("a field that is not described is noticed, at any depth", async () => {
  const graph = route("getFlameGraph");
  const text = await answer(graph, { ...RANGE, base_query: "cpu" });
  const schema = graph.responses[200]?.content["application/json"]?.schema ?? {};
  for (const beside of ["frames", "kind", "depth", "scale", "remedy"]) {
    const more: unknown = JSON.parse(text.replace(`"${beside}":`, '"new":0,$&'));
    expect(api.problems(schema, more), beside).not.toBeNull();
  }
});
