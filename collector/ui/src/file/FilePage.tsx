/** A profile file from the reader's own machine. */

import { convertFile } from "../api";
import { Choice } from "../page/Choice";
import { Downloads, formatsOf } from "../page/Downloads";
import { Progress } from "../page/Progress";
import { Heading, Summary } from "../page/Summary";
import { navigate, useView } from "../page/useView";
import { HOME } from "../page/view";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { useProfile } from "../profile/useProfile";
import { openedFiles } from "./opened";

export function FilePage() {
  const view = useView();
  const files = openedFiles();
  const name = files.find(([id]) => id === view.file)?.[1];
  const graph = useProfile(name === undefined ? undefined : { file: view.file, type: view.type }, view, false);
  const loaded = graph.data;
  const chooser = files.some(([id]) => id !== view.file) && (
    <div class="toolbar"><Choice label="Open files" value={view.file} options={files} onPick={(file) => navigate({ ...HOME, page: "file", file })} /></div>
  );

  if (name === undefined) {
    return (
      <main>
        {chooser}
        <Heading title={["File"]} />
        <div class="state" role="status">
          <h2>Drop a profile here</h2>
          <p>The page takes whatever <code>pilotlight convert</code> reads. The collector keeps no copy, so a link cannot bring a file back.</p>
        </div>
      </main>
    );
  }
  const { type = "", types = [] } = loaded?.profile ?? {};
  const converted = (format: string) => async () => {
    const file = await convertFile(view.file, { type: view.type, format });
    const extension = file.name.slice(file.name.indexOf("."));
    return new File([file], `${name}.${type}${extension}`, { type: file.type });
  };
  return (
    <main aria-busy={graph.loading}>
      {chooser}
      <Progress of={graph} what={name}>
        {view.type !== "" && <button type="button" class="button" onClick={() => navigate({ type: "", zoom: "" })}>Show its usual type</button>}
      </Progress>
      {loaded && (
        <>
          <Summary title={[name, type]} profile={loaded.profile}>
            {types.length > 1 && <Choice label="Profile type" value={type} options={types.map((other) => [other, other])} onPick={(next) => navigate({ type: next, zoom: "" })} />}
            <Downloads downloads={formatsOf(converted)} />
          </Summary>
          {hasStacks(loaded) ? <ProfilePanel loaded={loaded} /> : <div class="state" role="status"><h2>No samples</h2></div>}
        </>
      )}
    </main>
  );
}
