/** Takes a profile file, from a button or from a drop anywhere on the page. */

import { useCallback, useLayoutEffect, useRef, useState } from "preact/hooks";
import { opened } from "../api";
import { navigate } from "../page/useView";
import { HOME } from "../page/view";

/** A number that each file has its own of, or "" while there is none, and the way to open one. */
export function useOpenedFile(): [string, (file: File) => void] {
  const [id, setId] = useState(0);
  const open = useCallback((file: File) => {
    opened.file = file;
    setId((last) => last + 1);
    navigate({ ...HOME, page: "file" });
  }, []);
  return [id === 0 ? "" : String(id), open];
}

export function OpenFile({ onOpen }: { onOpen: (file: File) => void }) {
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
      if (dataTransfer?.files[0]) onOpen(dataTransfer.files[0]);
    });
    return () => controller.abort();
  }, [onOpen]);

  return (
    <>
      <button type="button" class="quiet" title="Or drop one on the page" onClick={() => input.current?.click()}>Open file</button>
      <input
        ref={input}
        type="file"
        hidden
        onChange={({ currentTarget }) => {
          if (currentTarget.files?.[0]) onOpen(currentTarget.files[0]);
          currentTarget.value = "";
        }}
      />
      {dragging && <div class="drop">Drop a profile to view it</div>}
    </>
  );
}
