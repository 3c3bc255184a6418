/** Who asked for a capture and why, and its targets to pick from. */

import type { Capture } from "../api";
import { describeTime } from "../page/range";
import { type View, viewUrl } from "../page/view";
import { detailOf, nameOf } from "./targets";

interface Props {
  capture: Capture;
  event: string;
  view: View;
  onPick: (target: string) => void;
}

export function TargetList({ capture, event, view, onPick }: Props) {
  const { requested_by, reason } = capture.request;
  const link = (target: string, name: string, state: string, detail: string) => (
    <a
      href={viewUrl({ ...view, target, zoom: "" })}
      aria-current={target === view.target}
      title={`${name}\n${detail}`}
      onClick={(click) => {
        if (click.ctrlKey || click.metaKey || click.shiftKey) return;
        click.preventDefault();
        onPick(target);
      }}
    >
      <bdi class="choice-name" dir="ltr">{name}</bdi> <span class="choice-total" data-state={state}>{state}</span>{" "}
      <bdi class="choice-detail" dir="ltr">{detail}</bdi>
    </a>
  );
  const { total, done, partial, failed } = capture.counts;
  return (
    <>
      <div class="capture-about">
        {reason && <p><bdi>{reason}</bdi></p>}
        <p>{describeTime(capture.created)}{requested_by && <>, by <bdi>{requested_by}</bdi></>}</p>
      </div>
      <nav class="choices" aria-label="Targets">
        {link("", "All targets", String(total), `${done} done, ${partial} partial, ${failed} failed`)}
        <ul>
          {capture.targets.map((target) => (
            <li key={target.index}>{link(String(target.index), nameOf(target), target.state, detailOf(target, event))}</li>
          ))}
        </ul>
      </nav>
    </>
  );
}
