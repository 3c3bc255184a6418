/** The page: a container and a range on one side, their flame graph on the other. */

import { useCallback, useEffect, useMemo, useState } from "preact/hooks";
import { downloadUrl, fetchProfile, fetchSeries } from "../api";
import { FlameGraph } from "../flame/FlameGraph";
import logo from "../logo.svg";
import { ContainerList } from "./ContainerList";
import { findChoice, groupSeries } from "./containers";
import { Downloads } from "./Downloads";
import { Empty } from "./Empty";
import { isLive } from "./range";
import { RangePicker } from "./RangePicker";
import { EVERYTHING } from "./selector";
import { SelectorBox } from "./SelectorBox";
import { Summary } from "./Summary";
import { usePolled } from "./usePolled";
import { useView } from "./useView";
import "./page.css";

export function App({ onLogOut }: { onLogOut: (() => void) | undefined }) {
  const [view, navigate] = useView();
  const [listOpen, setListOpen] = useState(false);
  const { query, from, to } = view;
  const live = isLive(from, to);

  const loadChoices = useCallback(
    async (cancel: AbortSignal) => groupSeries(await fetchSeries({ query: EVERYTHING, from, to }, cancel)),
    [from, to],
  );
  const loadProfile = useCallback(
    async (cancel: AbortSignal) => ({ ...(await fetchProfile({ query, from, to }, cancel)), query }),
    [query, from, to],
  );
  const choices = usePolled(loadChoices, live);
  const { data: profile, error, loading, retry } = usePolled(loadProfile, live);

  // The heading names the graph under it, which is still the old one while the next loads.
  const shownQuery = profile?.query ?? query;
  const selected = useMemo(() => (choices.data ? findChoice(choices.data, shownQuery) : []), [choices.data, shownQuery]);
  const title = selected.length > 0
    ? selected.map(({ name, detail }) => (detail ? `${name} (${detail})` : name))
    : [shownQuery === EVERYTHING ? "Everything" : shownQuery];
  const tabTitle = `${title.join(" / ")} · Pilotlight`;
  useEffect(() => { document.title = tabTitle; }, [tabTitle]);

  const pick = (next: string) => {
    setListOpen(false);
    navigate({ query: next, zoom: "" });
  };
  const retryButton = <button type="button" class="button" onClick={() => { retry(); choices.retry(); }}>Try again</button>;

  return (
    <>
      <header>
        <a class="brand" href="./"><img src={logo} alt="" width={20} height={20} /> Pilotlight</a>
        <button type="button" class="button list-toggle" aria-expanded={listOpen} onClick={() => setListOpen(!listOpen)}>
          Containers
        </button>
        <SelectorBox query={query} onSubmit={pick} />
        <RangePicker from={from} to={to} resolved={profile} onPick={navigate} />
        <Downloads urlOf={profile?.total ? (format) => downloadUrl(profile, format) : undefined} />
        {onLogOut && <button type="button" class="button" onClick={onLogOut}>Log out</button>}
      </header>
      <aside class={listOpen ? "open" : undefined}>
        <ContainerList root={choices.data} error={choices.error} view={view} selected={selected} onPick={pick} />
      </aside>
      <main aria-busy={loading}>
        {profile && <Summary title={title} profile={profile} live={live && error === undefined} />}
        {profile && error !== undefined && (
          <p class="notice failed" role="alert"><b>Not up to date:</b> {error} {retryButton}</p>
        )}
        {profile && profile.total > 0 && (
          <FlameGraph
            key={profile.query}
            data={profile}
            zoom={view.zoom}
            search={view.search}
            onZoom={(zoom) => navigate({ zoom })}
            onSearch={(search) => navigate({ search }, "replace")}
          />
        )}
        {profile?.total === 0 && (
          <Empty
            needsToken={onLogOut !== undefined}
            othersHaveSamples={shownQuery !== EVERYTHING && (choices.data?.total ?? 0) > 0}
            now={to === "now" ? profile.to : undefined}
            onShowEverything={() => pick(EVERYTHING)}
          />
        )}
        {!profile && error !== undefined && (
          <div class="state failed" role="alert">
            <h2>Cannot show this profile</h2>
            <p>{error}</p>
            {retryButton}
          </div>
        )}
        {!profile && error === undefined && <div class="state" role="status"><p>Loading the profile…</p></div>}
      </main>
    </>
  );
}
