/** What a profile is of, what it adds up to, and how far it can be trusted. */

import type { Profile } from "../api";
import { coresOf, formatCores, formatShare, formatValue } from "../flame/units";
import { describeRange } from "./range";
import { REFRESH_SECONDS } from "./usePolled";

const SHARES = [
  ["sampled", "Sampled", "The share of the CPU time used that the samples stand for"],
  ["whole", "Whole stacks", "The share of stacks that go all the way to their first caller"],
  ["named", "Named", "The share of frames whose function is known"],
] as const;

/** A share below this is marked. */
const GOOD_SHARE = 0.95;

export function Summary({ title, profile, live }: { title: string[]; profile: Profile; live: boolean }) {
  const { total, unit, completeness } = profile;
  const cores = coresOf(total, profile);
  const figure = (name: string, value: string, help: string, poor = false) => (
    <div key={name} title={help} class={poor ? "poor" : undefined}>
      <dt>{name}</dt>
      <dd>{value}</dd>
    </div>
  );
  return (
    <>
      <div class="summary">
        <div>
          <h1>{title.map((part, i) => <>{i > 0 && <span> / </span>}<bdi>{part}</bdi></>)}</h1>
          <p>
            {describeRange(profile.from, profile.to)}
            {live && <span class="live" title={`Refreshes every ${REFRESH_SECONDS} s`}>Live</span>}
          </p>
        </div>
        {total > 0 && (
          <dl>
            {figure(cores === undefined ? "Total" : "CPU time", formatValue(total, unit), "The total of the profile")}
            {cores !== undefined && figure("Cores", formatCores(cores), "The average over the whole range")}
            {SHARES.map(([key, name, help]) => {
              const share = completeness[key];
              return share !== null && figure(name, formatShare(share, 1), help, share < GOOD_SHARE);
            })}
          </dl>
        )}
      </div>
      {completeness.reason && (
        <p class="notice" role="note">
          <b>Incomplete:</b> <bdi>{completeness.reason.cause}</bdi>. <b>Remedy:</b> <bdi>{completeness.reason.remedy}</bdi>.
        </p>
      )}
      {profile.warnings.map((warning) => <p key={warning} class="notice" role="note">{warning}</p>)}
    </>
  );
}
