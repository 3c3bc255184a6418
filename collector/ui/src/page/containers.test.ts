import { expect, test } from "vitest";
import type { Labels } from "../api";
import { type Choice, filterChoices, findChoice, groupSeries } from "./containers";

const ID = "0123456789abcdef".repeat(4);
const series = (total: number, labels: Labels) => ({ type: "cpu", unit: "nanoseconds", total, labels: { node: "n1", ...labels } });
const outline = (choices: Choice[]): string[] =>
  choices.flatMap(({ name, total, query, children }) => [`${name} ${total} ${query}`, ...outline(children)]);

const root = groupSeries([
  series(1, {}),
  series(2, { unit: "sshd.service" }),
  series(5, { container: ID, image: "example.test/redis:7" }),
  series(10, { namespace: "shop", workload: "web", pod: "web-1", container: "app", image: "web:1" }),
  series(15, { namespace: "shop", workload: "web", pod: "web-1", container: "app", image: "web:2" }),
  series(20, { namespace: "shop", workload: "web", pod: "web-2", container: "app" }),
]);

test("series are grouped, summed and ranked, each with its selector", () => {
  expect(root.total).toBe(53);
  expect(outline(root.children)).toEqual([
    'shop 45 cpu{namespace="shop"}',
    'web 45 cpu{namespace="shop", workload="web"}',
    'app 25 cpu{namespace="shop", pod="web-1", container="app"}',
    'app 20 cpu{namespace="shop", pod="web-2", container="app"}',
    'Containers 5 cpu{namespace="", container!=""}',
    `0123456789ab 5 cpu{container="${ID}"}`,
    'Host 3 cpu{namespace="", container=""}',
    'sshd.service 2 cpu{unit="sshd.service"}',
    'Other processes 1 cpu{node="n1", namespace="", container="", unit=""}',
  ]);
});

test("label values are escaped as Prometheus strings", () => {
  expect(groupSeries([series(1, { namespace: 'a"}\\\n' })]).children[0]?.query).toBe(String.raw`cpu{namespace="a\"}\\\n"}`);
});

test("the filter takes words from any level, in any case, and keeps whole totals", () => {
  const totals = (text: string) => outline(filterChoices(root.children, text)).map((line) => line.split(" cpu")[0]);
  expect(totals(" WEB-2  shop ")).toEqual(["shop 45", "web 45", "app 20"]);
  expect(totals("redis")).toEqual(["Containers 5", "0123456789ab 5"]);
  expect(totals("shop redis")).toEqual([]);
});

test("a selector leads back to its place in the list", () => {
  expect(findChoice(root, 'cpu{unit="sshd.service"}').map(({ name }) => name)).toEqual(["Host", "sshd.service"]);
  expect(findChoice(root, 'cpu{pod=~"web.*"}')).toEqual([]);
});
