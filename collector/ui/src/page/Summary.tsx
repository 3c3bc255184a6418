/** What a profile is of, what it adds up to, and how far it can be trusted. */

import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { coresOf, formatCores, formatShare, formatValue, isLevel } from "../flame/units";
import type { Completeness, Measured } from "../model";
import { describeRange } from "./range";
import { REFRESH_SECONDS } from "./usePolled";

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

interface Props {
  title: string[];
  profile: Measured;
  live?: boolean;
  children?: ComponentChildren;
}

export function Summary({ title, profile, live = false, children }: Props) {
  const { total, unit, completeness } = profile;
  const cores = coresOf(total, profile);
  return (
    <>
      <Heading title={title} range={profile} live={live} actions={children}>
        {total > 0 && (
          <dl>
            <Figure name={isLevel(profile) ? "Average" : cores === undefined ? "Total" : "CPU time"} value={formatValue(total, unit)} help={isLevel(profile) ? "The average while there was data" : "The total of the profile"} />
            {cores !== undefined && <Figure name="Cores" value={formatCores(cores)} help="The average over the whole range" />}
            {SHARES.map(([key, name, help]) => {
              const share = completeness[key];
              return share !== null && <Figure key={key} name={name} value={formatShare(share, 1)} help={help} poor={poorShares(completeness).includes(key)} />;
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
  range?: { from: string; to: string };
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
            {describeRange(range.from, range.to)}
            {live && <span class="live" title={`Refreshes every ${REFRESH_SECONDS} s`}>Live</span>}
          </p>
        )}
      </div>
      {children}
      {actions && <div class="actions">{actions}</div>}
    </div>
  );
}

export function Figure({ name, value, help, poor = false }: { name: string; value: string; help?: string; poor?: boolean }) {
  return <div title={help} class={poor ? "poor" : undefined}><dt>{name}</dt><dd>{value}</dd></div>;
}

/** What is missing from a profile, and why. */
export function Caveats({ profile: { completeness, warnings }, of = "" }: { profile: Measured; of?: string }) {
  const { reason } = completeness;
  const slight = poorShares(completeness).length === 0;
  return (
    <>
      {reason && (
        <p class={slight ? "notice slight" : "notice"} role="note">
          {of}<b>Incomplete:</b> <bdi>{reason.cause}</bdi>. <b>Remedy:</b> <bdi>{reason.remedy}</bdi>.
        </p>
      )}
      {warnings.map((warning) => <p key={warning} class="notice" role="note">{of}<bdi>{warning}</bdi></p>)}
    </>
  );
}
