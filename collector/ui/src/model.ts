/** The page's names for what the collector's HTTP API takes and gives. `npm run types` makes openapi.ts from its description. */

import type { Measure } from "./flame/units";
import type { components, operations } from "./openapi";

type Schemas = components["schemas"];

export type Labels = Partial<Schemas["Labels"]>;
export type Failure = Schemas["Error"];
export type Session = Schemas["Session"];
export type Known = Schemas["LabelList"];

export type Span = Schemas["Reading"];
export type Completeness = Schemas["Completeness"];
export type Emptiness = NonNullable<Measured["empty"]>;
export type Measured = Schemas["Summary"];
/** The page adds the footing of a comparison. */
export type Profile = Schemas["FlameGraph"] & Pick<Measure, "footing">;
export type Functions = Schemas["FunctionTable"];
export type FunctionRow = Functions["functions"][number];

export type Rate = Schemas["Rate"];
export type Timelines = Schemas["Timeline"];
export type Overview = Schemas["Overview"];
export type Growth = Schemas["Growth"] & Pick<Overview, "rate">;

export type Rollouts = Schemas["RolloutList"];
export type Rollout = Rollouts["rollouts"][number];
export type JudgedRollouts = Schemas["JudgedRolloutList"];
export type JudgedRollout = JudgedRollouts["rollouts"][number];
export type ShareChange = Schemas["Judgement"]["changes"][number];

export type Targets = Schemas["TargetList"];
export type Agent = Targets["agents"][number];
export type Target = Targets["targets"][number];

export type Captures = operations["listCaptures"]["responses"][200]["content"]["application/json"];
export type Capture = Schemas["Capture"];
export type CaptureTarget = Schemas["CaptureTarget"];
export type NewCapture = Schemas["CaptureRequest"];
export type CaptureRequest = Capture["request"];

export interface Selection {
  query: string;
  from: string;
  to: string;
}
