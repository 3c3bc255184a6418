/** The files that were opened in this tab. Each is read at once, so what later happens to it on disk does not matter. */

/** The oldest make room. */
export const MAX_FILES = 8;
/** The collector's limit. A browser reports a refusal in mid-upload as a broken connection. */
const MAX_FILE_MEBIBYTES = 64;

const files = new Map<string, { name: string; contents: Promise<Blob> }>();

async function read(file: File): Promise<Blob> {
  if (file.size > MAX_FILE_MEBIBYTES * 2 ** 20) {
    throw new Error(`The file is over the limit of ${MAX_FILE_MEBIBYTES} MiB. Make a smaller one of it with pilotlight convert.`);
  }
  const bytes = await file.arrayBuffer().catch((cause: unknown) => {
    throw new Error("The browser cannot read it. It may be a folder, or have changed since it was chosen.", { cause });
  });
  return new Blob([bytes]);
}

/** Gives the file's ID. That is random, so that a URL from before a reload cannot name another file. */
export function keepFile(file: File): string {
  const id = Math.random().toString(36).slice(2, 10);
  const contents = read(file);
  // A failure is shown when the file is.
  contents.catch(() => undefined);
  files.set(id, { name: file.name, contents });
  for (const old of [...files.keys()].slice(0, -MAX_FILES)) files.delete(old);
  return id;
}

/** Oldest first. */
export const openedFiles = (): [id: string, name: string][] => [...files].map(([id, { name }]) => [id, name]);

export function contentsOf(id: string): Promise<Blob> {
  return files.get(id)?.contents ?? Promise.reject(new Error("The file is no longer open. Drop it here again."));
}
