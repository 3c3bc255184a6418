import { expect, test } from "vitest";
import { pastRequest } from "./pastRequest";

const NOW = 1_700_000_000_500;
const pod = (name: string, container = "app") => ({ namespace: "shop", pod: name, container });

test("a range becomes whole seconds that cover it, within what nodes keep", () => {
  const times = (from: number, to: number) => {
    const { last, ago } = pastRequest([pod("web-1")], NOW - from, NOW - to, NOW);
    return [last, ago];
  };
  expect(times(60_500, 40_500)).toEqual(["21s", "40s"]);
  expect(times(20_000, -5000)).toEqual(["20s", "0s"]);
  expect(times(310_000, 290_000)).toEqual(["10s", "290s"]);
  expect(() => times(400_000, 350_000)).toThrow("five minutes");
});

test("it names the containers that ran", () => {
  const request = (...series: Record<string, string>[]) => pastRequest(series, NOW - 9000, NOW, NOW);
  expect(request(pod("web-1"), pod("web-2"), { unit: "sshd" })).toMatchObject({ namespace: "shop", pods: ["web-1", "web-2"], container: "app" });
  expect(request(pod("web-1"), { ...pod("db-0", "db"), namespace: "data" })).toMatchObject({ namespace: "*", container: undefined });
  expect(() => request({ unit: "sshd" })).toThrow("Only containers");
  expect(() => request({ container: "a" }, { container: "b" })).toThrow("one container");
});
