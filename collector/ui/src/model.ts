/** The page's names for what the collector's HTTP API takes and gives. `npm run types` makes openapi.ts from its description. */

import type { Measure } from "./flame/units";
import type { components, operations } from "./openapi";

type Schemas = components["schemas"];

export type Labels = Partial<Schemas["Line"]["labels"]>;
export type Failure = Schemas["Error"];
export type Session = Schemas["Session"];
export type Identity = Schemas["Identity"];
export type SeriesList = Schemas["SeriesList"];
export type LabelList = Schemas["LabelList"];

/** The range that an answer covers, the one that was asked for, and how much of it was recorded. */
export type Span = Pick<Measured, "from" | "to" | "asked_from" | "asked_to" | "recorded_seconds">;
export type Completeness = Schemas["Completeness"];
export type Emptiness = NonNullable<Measured["empty"]>;
/** A profile's totals, range and completeness, without its stacks. Each side of a comparison has them. */
export type Measured = Omit<Schemas["BaseSummary"], "scale">;
/** The page adds the footing of a comparison. */
export type Profile = Schemas["FlameGraph"] & Pick<Measure, "footing">;
export type Functions = Schemas["FunctionTable"];
export type FunctionRow = Functions["functions"][number];
export type FunctionReport = Schemas["FunctionReport"];
export type LineCost = Schemas["LineCost"];
export type Version = Schemas["Version"];
export type FunctionSource = Schemas["FunctionSource"];
export type Excerpt = Schemas["Excerpt"];

export type Rate = Schemas["Line"]["rate"];
export type Timelines = Schemas["Timeline"];
export type Overview = Schemas["Overview"];
export type Growth = Pick<Overview, "rate" | "rate_before" | "change">;

export type Price = Schemas["Price"];
export type Costs = Schemas["Costs"];
export type Cost = Schemas["Cost"];
export type Advice = Schemas["Advice"];
export type Finding = Schemas["Finding"];

export type MissingSymbols = Schemas["MissingSymbols"];
export type Throttling = Schemas["Throttling"];
export type Contention = Schemas["CpuContention"];

export type Rollouts = Schemas["RolloutList"];
export type Rollout = Rollouts["rollouts"][number];
export type JudgedRollouts = Schemas["ListRolloutsResponse"];
export type JudgedRollout = JudgedRollouts["rollouts"][number];
export type ShareChange = Schemas["Judgement"]["changes"][number];

export type Targets = Schemas["TargetList"];
export type Agent = Targets["agents"][number];
export type Target = Targets["targets"][number];

export type Captures = Schemas["CaptureList"];
export type Capture = Schemas["Capture"];
export type CaptureTarget = Schemas["CaptureTarget"];
export type CaptureTimeline = Schemas["CaptureTimeline"];
export type NewCapture = operations["startCapture"]["requestBody"]["content"]["application/json"];
export type CaptureRequest = Capture["request"];

export type KillAccount = Schemas["KillAccount"];
export type MemoryRanking = Schemas["MemoryRanking"];
export type MemoryOverview = Schemas["MemoryOverview"];
export type WorkloadMemory = Schemas["WorkloadMemory"];

/** A selector and a time range, as the API takes them. */
export interface Selection {
  query: string;
  from: string;
  to: string;
}
