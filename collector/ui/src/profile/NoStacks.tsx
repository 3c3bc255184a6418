/** Stands in for a graph of functions that the profile does not have, and leads back. */

interface Props {
  names: string[];
  /** What the button says. */
  wayBack: string;
  onBack: () => void;
}

export function NoStacks({ names, wayBack, onBack }: Props) {
  return (
    <div class="state" role="status">
      <h2>No stacks pass through {names.map((name, i) => <>{i > 0 && " and "}<bdi dir="ltr">{name}</bdi></>)}</h2>
      <p>{names.length > 1 ? "No one stack has them all" : "It has no samples"} in what is selected.</p>
      <button type="button" class="button primary" onClick={onBack}>{wayBack}</button>
    </div>
  );
}
