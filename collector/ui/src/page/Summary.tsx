/** What a profile is of, what it adds up to, and how far it can be trusted. */

import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { describeBasis, monthOf } from "../cost/money";
import { formatShare, formatValue, isCpuTime, isLevel, isWaitTime, rateAsCores } from "../flame/units";
import type { Completeness, Measured, Span } from "../model";
import { describeCoverage, describeRange } from "./range";
import { REFRESH_SECONDS } from "./usePolled";
import { asSentence } from "./words";

export const SHARES = [
  ["sampled", "Sampled", "The share of the CPU time used that the samples stand for"],
  ["whole", "Whole stacks", "The share of stacks that go all the way to their first caller"],
  ["named", "Named", "The share of frames whose function is known"],
] as const;

/** A lower share is marked, unless there is no reason for it but chance. */
const GOOD_SHARE = 0.95;

export function poorShares(completeness: Completeness): string[] {
  return SHARES.map(([key]) => key).filter((key) => completeness.reason && (completeness[key] ?? 1) < GOOD_SHARE);
}

export const CORES_HELP = "The average over the time that was recorded";

function nameOfTotal(profile: Measured): { name: string; help: string } {
  if (!isLevel(profile)) return { name: isCpuTime(profile) ? "CPU time" : isWaitTime(profile) ? "Time waited" : "Total", help: "The total of the profile" };
  // Only a selection has a range to average over.
  return profile.asked_from ? { name: "Average", help: "The average while there was data" } : { name: "Reading", help: "As it stood when the profile was taken" };
}

interface Props {
  title: string[];
  profile: Measured;
  live?: boolean;
  children?: ComponentChildren;
}

export function Summary({ title, profile, live = false, children }: Props) {
  const { total, whole_total, unit, rate, completeness, price } = profile;
  const month = monthOf(total, whole_total, profile);
  return (
    <>
      <Heading title={title} range={profile} live={live} actions={children}>
        {total > 0 && (
          <dl>
            <Figure {...nameOfTotal(profile)} value={formatValue(total, unit)} />
            {isCpuTime(profile) && rate !== null && <Figure name="Cores" value={rateAsCores(rate)} help={CORES_HELP} />}
            {price && month && <Figure name="A month, estimated" value={month} help={describeBasis(price)} />}
            {isWaitTime(profile) && rate !== null && <Figure name="Threads waiting" value={rateAsCores(rate)} help={CORES_HELP} />}
            {total < whole_total && <Figure name="In focus" value={formatShare(total, whole_total)} help="The share of the whole profile that passes through the focus" />}
            {SHARES.map(([key, name, help]) => {
              const share = completeness[key];
              const why = completeness.reason ? `. What is missing is mostly because ${completeness.reason.cause}` : "";
              return share !== null && <Figure key={key} name={name} value={formatShare(share, 1)} help={share === 1 ? help : help + why} poor={poorShares(completeness).includes(key)} />;
            })}
          </dl>
        )}
      </Heading>
      <Caveats profile={profile} />
    </>
  );
}

interface HeadingProps {
  title: string[];
  range?: Span;
  live?: boolean;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function Heading({ title, range, live = false, actions, children }: HeadingProps) {
  const tabTitle = `${title.join(" / ")} · Pilotlight`;
  // A report has a title already.
  useEffect(() => { if (document.title.endsWith("Pilotlight")) document.title = tabTitle; }, [tabTitle]);
  return (
    <div class="summary">
      <div>
        <h1>{title.map((part, i) => <>{i > 0 && <span> / </span>}<bdi>{part}</bdi></>)}</h1>
        {range && Date.parse(range.to) > 0 && (
          <p>
            <Coverage span={range} />
            {live && <span class="live" title={`Refreshes every ${REFRESH_SECONDS} s`}>Live</span>}
          </p>
        )}
      </div>
      {children}
      {actions && <div class="actions">{actions}</div>}
    </div>
  );
}

/** The range that was read, and what sets it apart from the one that was asked for. */
export function Coverage({ span, skipsWarmUp = false }: { span: Span; skipsWarmUp?: boolean }) {
  return <>{describeRange(span.from, span.to)}{describeCoverage(span, skipsWarmUp).map((remark) => <span key={remark}> · <span class="coverage">{remark}</span></span>)}</>;
}

export function Figure({ name, value, help, poor = false }: { name: string; value: string; help?: string; poor?: boolean }) {
  return <div title={help} class={poor ? "poor" : undefined}><dt>{name}</dt><dd>{value}</dd></div>;
}

/** Why samples, callers or names are missing, with the files most at fault. */
export function Cause({ reason: { cause, files } }: { reason: NonNullable<Completeness["reason"]> }) {
  return <><bdi>{cause}</bdi>{files.length > 0 && <> (mostly in <bdi dir="ltr">{files.join(", ")}</bdi>)</>}</>;
}

/** What is missing from a profile, and why. Nearly every profile lacks a little, which its figures show well enough. */
export function Caveats({ profile: { completeness, warnings, empty }, of = "" }: { profile: Measured; of?: string }) {
  const { reason } = completeness;
  return (
    <>
      {reason && poorShares(completeness).length > 0 && (
        <p class="notice" role="note">{of}<b>Incomplete:</b> <Cause reason={reason} />. <b>Remedy:</b> <bdi>{reason.remedy}</bdi>.</p>
      )}
      <Warnings warnings={warnings.filter((warning) => warning !== empty?.message)} of={of} />
    </>
  );
}

export function Warnings({ warnings, of = "" }: { warnings: string[]; of?: string }) {
  return <>{warnings.map((warning) => <p key={warning} class="notice" role="note">{of}<bdi>{asSentence(warning)}</bdi></p>)}</>;
}
