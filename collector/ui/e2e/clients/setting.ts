/** What tests/e2e/clients.rs has set up. */

export function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. tests/e2e/clients.rs runs these tests.`);
  return value;
}

/** Holds the known stacks, and asks for no token. */
export const COLLECTOR = setting("PILOTLIGHT_COLLECTOR");
/** Holds nothing, and has a token for each role. */
export const GUARDED = setting("GUARDED_COLLECTOR");
/** The known minute, in Unix milliseconds. */
export const START = Number(setting("START_MILLIS"));
export const END = START + 60_000;

export const token = (role: string) => setting(`${role.toUpperCase()}_TOKEN`);
