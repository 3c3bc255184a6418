/** Says what a `resident` profile is, as its name does not, and what it cannot show. */

export function AboutResident({ type }: { type: string | undefined }) {
  if (type !== "resident") return null;
  return (
    <p class="notice slight" role="note">
      <b>Memory by first touch:</b> what is in use, by the stack that first touched each page, estimated from a sample of pages.
      That is the right code for large blocks, and often not for small objects.
    </p>
  );
}
