/** A profile file from the reader's own machine. */

import { useState } from "preact/hooks";
import { convertFile, messageOf, opened } from "../api";
import { Choice } from "../page/Choice";
import { Downloads } from "../page/Downloads";
import { Progress } from "../page/Progress";
import { Heading, Summary } from "../page/Summary";
import { navigate, useView } from "../page/useView";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { useProfile } from "../profile/useProfile";

export function FilePage({ id }: { id: string }) {
  const view = useView();
  const [failure, setFailure] = useState<string>();
  const graph = useProfile(id === "" ? undefined : { file: id, type: view.type }, view, false);
  const loaded = graph.data;
  const name = opened.file?.name ?? "";

  const save = async (format: string) => {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await convertFile({ type: view.type, format }));
    link.download = `${name}.${format === "top" ? "txt" : format}`;
    link.click();
    URL.revokeObjectURL(link.href);
  };

  if (id === "") {
    return (
      <main>
        <Heading title={["File"]} />
        <div class="state" role="status">
          <h2>Drop a profile here</h2>
          <p>The page takes whatever <code>pilotlight convert</code> reads. The collector keeps no copy, so a link cannot bring a file back.</p>
        </div>
      </main>
    );
  }
  const types = loaded?.profile.types ?? [];
  return (
    <main aria-busy={graph.loading}>
      <Progress of={graph} what={name} />
      {loaded && (
        <>
          <Summary title={[name, loaded.profile.type]} profile={loaded.profile}>
            {types.length > 1 && <Choice label="Profile type" value={loaded.profile.type} options={types.map((it) => [it, it])} onPick={(type) => navigate({ type, zoom: "" })} />}
            <Downloads onPick={(format) => void save(format).then(() => setFailure(undefined), (cause: unknown) => setFailure(messageOf(cause)))} />
          </Summary>
          {failure !== undefined && <p class="notice failed" role="alert"><b>Not saved:</b> {failure}</p>}
          {hasStacks(loaded) ? <ProfilePanel loaded={loaded} /> : <div class="state" role="status"><h2>No samples</h2></div>}
        </>
      )}
    </main>
  );
}
