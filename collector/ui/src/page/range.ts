/** Time ranges, as the API spells them and as people read them. */

export const PRESETS = ["5m", "15m", "1h", "6h", "24h", "7d"];

/** Whether the range moves with the clock: an end is neither a date nor Unix seconds. */
export function isLive(from: string, to: string): boolean {
  const isFixed = (time: string) => /^(\d{4}-\d\d-\d\d|\d{9})/.test(time);
  return !isFixed(from) || !isFixed(to);
}

/** The value of a `datetime-local` input, which is in the browser's time zone. */
export function toLocalInput(time: Date): string {
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export function fromLocalInput(value: string): string {
  return new Date(value).toISOString().replace(".000Z", "Z");
}

const CLOCK = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
});

export function describeTime(time: string): string {
  return CLOCK.format(new Date(time));
}

export function describeRange(from: string, to: string): string {
  return CLOCK.formatRange(new Date(from), new Date(to));
}
