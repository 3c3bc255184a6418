import { expect, test } from "vitest";
import { isLive } from "./range";
import { HOME, parseView, viewUrl } from "./view";

test("a view survives its URL", () => {
  const view = { ...HOME, query: 'cpu{pod=~"a&b+#%"}', from: "2025-01-01T00:00:00+02:00", to: "5m", zoom: "a-b", search: "</script>|שלום" };
  expect(parseView(new URL(viewUrl(view), "http://localhost/").search)).toEqual(view);
});

test("defaults stay out of the URL, and fill in for blanks", () => {
  expect(viewUrl({ ...HOME, from: "1h" })).toBe("?from=1h");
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
