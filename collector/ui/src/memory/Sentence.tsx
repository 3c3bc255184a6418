/** A sentence of a kill's account, in which the collector puts functions' names between backticks. */

export function Sentence({ text }: { text: string }) {
  return <bdi>{text.split(/`([^`]+)`/).map((part, i) => (i % 2 === 1 ? <code key={i} class="function-name" dir="ltr">{part}</code> : part))}</bdi>;
}
