/** Takes profile files, from a button or from a drop anywhere on the page. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { navigate } from "../page/useView";
import { HOME } from "../page/view";
import { keepFile, MAX_FILES } from "./opened";

/** Shows the first, and keeps the others at hand. */
function open(files: FileList | null | undefined) {
  const chosen = [...files ?? []];
  const [first] = chosen.slice(0, MAX_FILES).map(keepFile);
  if (first !== undefined) navigate({ ...HOME, page: "file", file: first });
  if (chosen.length > MAX_FILES) alert(`The page holds ${MAX_FILES} files at a time, so only the first ${MAX_FILES} were opened.`);
}

export function OpenFile() {
  const input = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);
  useLayoutEffect(() => {
    const controller = new AbortController();
    const on = (type: "dragover" | "dragleave" | "drop", handle: (event: DragEvent) => void) => {
      addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        handle(event);
      }, { signal: controller.signal });
    };
    on("dragover", () => setDragging(true));
    on("dragleave", ({ relatedTarget }) => setDragging(relatedTarget !== null));
    on("drop", ({ dataTransfer }) => {
      setDragging(false);
      open(dataTransfer?.files);
    });
    return () => controller.abort();
  }, []);

  return (
    <>
      <button type="button" class="quiet" title="Or drop one on the page" onClick={() => input.current?.click()}>Open file</button>
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          open(currentTarget.files);
          currentTarget.value = "";
        }}
      />
      {dragging && <div class="drop">Drop a profile to view it</div>}
    </>
  );
}
