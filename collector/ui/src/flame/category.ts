/** Sorts frames into the groups that share a colour. theme.css has a `--flame-*` for each. */

import { type Frame, OTHER } from "./tree";

export const CATEGORY_NAMES = {
  process: "Process",
  native: "Native",
  go: "Go",
  python: "Python",
  jvm: "JVM",
  js: "JavaScript",
  php: "PHP",
  ruby: "Ruby",
  dotnet: ".NET",
  kernel: "Kernel",
  unknown: "Other code",
  unnamed: "Unnamed",
  stackless: "Memory with no stack",
  truncated: "Callers missing",
  pruned: "Small frames, merged",
} as const;

export type Category = keyof typeof CATEGORY_NAMES;

export const CATEGORIES = Object.keys(CATEGORY_NAMES) as Category[];

/** What stands in a `resident` profile for memory that no code can be named for. */
const STACKLESS = ["[before the agent]", "[not sampled]", "[page cache]", "[shared memory]", "[sockets]", "[kernel memory]"];

export function categoryOf({ name, kind }: Pick<Frame, "name" | "kind">): Category {
  if (kind === "process") return kind;
  if (name === "[truncated]") return "truncated";
  if (name === OTHER) return "pruned";
  if (STACKLESS.includes(name)) return "stackless";
  if (name.startsWith("[")) return "unnamed";
  return kind in CATEGORY_NAMES ? kind : "unknown";
}

/** A Go or Java program is one file, so its packages stand for modules. */
export function moduleOf({ name, kind, module, file }: Pick<Frame, "name" | "kind" | "module" | "file">): string {
  const lastOf = (path?: string | null) => path?.split("/").at(-1) ?? "";
  switch (kind) {
    case "go": return /^(github\.com\/[^/]+\/[^/.]+|[\w-]+(\.[\w-]+)+\/[\w-]+|[\w-]+)/.exec(name)?.[0] ?? "";
    case "jvm": case "dotnet": return name.split(/[./]/).slice(0, -2).slice(0, 2).join(".");
    case "python": case "js": return /(?:-packages|node_modules)\/([^/]+)/.exec(file ?? "")?.[1] ?? lastOf(file);
    case "php": return /\/vendor\/([^/]+)/.exec(file ?? "")?.[1] ?? lastOf(file);
    case "ruby": return /.*\/gems\/([^/]+?)-\d/.exec(file ?? "")?.[1] ?? lastOf(file);
    case "kernel": return "kernel";
    default: return lastOf(module);
  }
}

/** A Go or Java package's path says less than the function's name, so it is the first to go. */
export function shortName(name: string): string {
  return name.replace(/^[\w.-][\w./-]*\/(?=[^/]*\.)/, "");
}

/** A package, class or namespace, unless what follows is only a closure's number or a compiler's suffix. */
const QUALIFIER = /^(?:\(\*?\w+(?:\[[^\]]*\])?\)|[\w$]+)(?:\.|::)(?=[a-z_(])(?!(?:func|gowrap|deferwrap)\d|(?:isra|part|cold|constprop|llvm)\b|h[\da-f]{16})/i;
const MAX_QUALIFIERS = 12;

/** A name, and then ever shorter ones that still end with the function's own. */
export function* shorterNames({ label, kind }: Pick<Frame, "label" | "kind">): Generator<string> {
  yield label;
  if (kind === "process") return;
  let short = shortName(label);
  if (short !== label) yield short;
  for (let dropped = 0; dropped < MAX_QUALIFIERS && QUALIFIER.test(short); dropped++) {
    short = short.replace(QUALIFIER, "");
    yield short;
  }
}
