/** The marks along the top of a timeline. Those that would cover each other share one, which lists them. */

import { count } from "../flame/units";
import { Link } from "../page/Link";
import { Popover } from "../page/Popover";
import type { Mark } from "./marks";

/** The gravest first. */
const KINDS = [["kill", "OOM kill"], ["rollout", "rollout"], ["capture", "capture"]] as const;
const PIXELS_A_MARK = 28;

interface Props {
  marks: Mark[];
  /** Of the timeline, in pixels. */
  width: number;
  fractionOf: (time: number) => number;
}

export function MarkRow({ marks, width, fractionOf }: Props) {
  const groups: { fraction: number; members: Mark[] }[] = [];
  for (const mark of marks.toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time))) {
    const fraction = fractionOf(Date.parse(mark.time));
    const last = groups.at(-1);
    if (last && (fraction - last.fraction) * width < PIXELS_A_MARK) last.members.push(mark);
    else groups.push({ fraction, members: [mark] });
  }
  return <>{groups.map(({ fraction, members }) => <div key={members[0]?.id} class="timeline-place" style={{ left: `${100 * fraction}%` }}><Group marks={members} /></div>)}</>;
}

function Group({ marks }: { marks: Mark[] }) {
  const [first] = marks;
  if (first && marks.length === 1) return <Link class={`timeline-mark ${first.kind}`} to={first.link} title={first.text} aria-label={first.text} />;
  const counts = KINDS.map(([kind, name]) => ({ kind, name, size: marks.filter((mark) => mark.kind === kind).length })).filter(({ size }) => size > 0);
  const text = counts.map(({ name, size }) => count(size, name)).join(", ");
  return (
    <Popover label={marks.length} button={{ class: `timeline-marks ${counts[0]?.kind ?? ""}`, title: text, "aria-label": text }}>
      {() => (
        <div class="menu timeline-menu">
          {marks.map(({ id, kind, link, text: about }) => <Link key={id} to={link}><i class={`timeline-mark ${kind}`} /> <bdi>{about}</bdi></Link>)}
        </div>
      )}
    </Popover>
  );
}

/** The legend of the kinds that there are. */
export function MarkKeys({ marks }: { marks: Mark[] }) {
  const present = KINDS.filter(([kind]) => marks.some((mark) => mark.kind === kind));
  return <>{present.map(([kind, name]) => <span key={kind} class="timeline-key"><i class={`timeline-mark ${kind}`} /> {name}</span>)}</>;
}
