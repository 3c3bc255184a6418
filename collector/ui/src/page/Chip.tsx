/** A condition that a click takes away. */
export function Chip({ name, value, onRemove }: { name: string; value: string; onRemove: () => void }) {
  return (
    <button type="button" class="chip" title={`Remove ${name} ${value}`} aria-label={`Remove ${name} ${value}`} onClick={onRemove}>
      <bdi>{name}</bdi> <bdi dir="ltr">{value}</bdi> <span aria-hidden>×</span>
    </button>
  );
}
