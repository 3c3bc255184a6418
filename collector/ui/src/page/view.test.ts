import { expect, test } from "vitest";
import { isLive, periodBefore } from "./range";
import { admits, fromPasted, parseSelector, withMatcher } from "./selector";
import { HOME, parseView, viewUrl } from "./view";

test("a view survives its URL", () => {
  const view = { ...HOME, query: 'cpu{pod=~"a&b+#%"}', from: "2025-01-01T00:00:00+02:00", to: "5m", zoom: "a-b", search: "</script>|שלום", hide: ["a,b", " c"], page: "compare" };
  expect(parseView(new URL(viewUrl(view), "http://localhost/").search)).toEqual(view);
});

test.for([
  ['span_id="00000000000000ab"', 'wall{span_id="00000000000000ab"}'],
  [" 00000000000000AB\n", 'wall{span_id="00000000000000ab"}'],
  ["f".repeat(32), `wall{trace_id="${"f".repeat(32)}"}`],
  [`'cpu{pod="a"}'`, 'cpu{pod="a"}'],
  ['{pod="a"}', '{pod="a"}'],
  ["lock", "lock"],
  ["", "cpu"],
] as const)("pasting %j gives %s", ([pasted, selector]) => {
  expect(fromPasted(pasted, 'wall{pod="b"}')).toBe(selector);
});

test("defaults stay out of the URL, and fill in for blanks", () => {
  expect(viewUrl(HOME)).toBe("./");
  expect(viewUrl({ ...HOME, page: "explore", from: "1h" })).toBe("?from=1h");
  expect(parseView("?query=+&from=&unknown=1")).toEqual(HOME);
});

test.each([
  ["15m", "now", true],
  ["now-1h30m", "300", true],
  ["2025-01-01T00:00:00Z", "NOW", true],
  ["2025-01-01T00:00:00Z", "2025-01-02T00:00:00Z", false],
  ["1735689600", "1735693200", false],
])("%s to %s moves with the clock: %s", (from, to, live) => {
  expect(isLive(from, to)).toBe(live);
});

test.each([["?from=1h", "explore"], ["?query=cpu", "explore"], ["?capture=ab&target=1", "capture"], ["?page=targets", "targets"], ["?page=nowhere", "overview"]])(
  "%s opens %s",
  (url, page) => {
    expect(parseView(url).page).toBe(page);
    expect(parseView(viewUrl(parseView(url)).replace("./", "")).page).toBe(page);
  },
);

test("the period before is as long, and ends at the start", () => {
  expect(periodBefore({ from: "15m", to: "now" })).toEqual({ from: "30m", to: "15m" });
  expect(periodBefore({ from: "1735689600", to: "2025-01-01T01:00:00Z" })).toEqual({ from: "2024-12-31T23:00:00Z", to: "2025-01-01T00:00:00Z" });
});

test("a selector is read as people write it, and a filter replaces those on its label", () => {
  expect(parseSelector(String.raw` { pod =~ 'a,"b}' , c!="\\", }`)).toEqual({ type: "cpu", matchers: [["pod", "=~", 'a,"b}'], ["c", "!=", "\\"]] });
  expect(parseSelector("cpu{pod=")).toBeUndefined();
  expect(withMatcher('wall{a="1", b=~"2"}', ["b", "=", '"'])).toBe(String.raw`wall{a="1", b="\""}`);
});

test.each([['cpu{pod="a"}', true], ['cpu{namespace="shop"}', true], ['cpu{namespace=~"sh"}', false], ['cpu{namespace!~"sh.*"}', false], ['cpu{namespace!="till"}', true]])(
  "%s admits the namespace shop: %s",
  (query, admitted) => {
    expect(admits(query, { namespace: "shop" })).toBe(admitted);
  },
);
