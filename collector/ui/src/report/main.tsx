/** An HTML report: the flame graph of the profile that its file holds. A server may sandbox it, so it leaves the URL alone. */

import { render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { FlameGraph, Legend } from "../flame/FlameGraph";
import { BY_CHANGE, byLanguage } from "../flame/palette";
import { nextZoom, searchTree, zoomsOf } from "../flame/search";
import { SearchBox } from "../flame/SearchBox";
import { setTheme } from "../flame/theme";
import { buildTree, isPruned } from "../flame/tree";
import type { Profile } from "../model";
import { Summary } from "../page/Summary";
import { describeEmpty } from "../page/words";
import "../flame/theme.css";
import "../page/page.css";

const profile = JSON.parse(document.getElementById("profile")?.textContent ?? "") as Profile & { title: string };
const tree = buildTree(profile);
const palette = profile.base ? BY_CHANGE : byLanguage(tree);
const pruned = isPruned(tree, tree.root);

function Graph() {
  const [zoom, setZoom] = useState("");
  const [search, setSearch] = useState("");
  const text = search.trim();
  const matches = useMemo(() => (text === "" ? undefined : searchTree(tree, text)), [text]);
  return (
    <>
      <div class="toolbar">
        <SearchBox search={search} matches={matches} exact={pruned ? undefined : matches} measure={profile} onSearch={setSearch} onEnter={() => setZoom(nextZoom(zoomsOf(matches), zoom) ?? zoom)} />
      </div>
      <FlameGraph tree={tree} measure={profile} palette={palette} matches={matches} zoom={zoom} onZoom={setZoom} />
      <Legend palette={palette} total={profile.whole_total} />
    </>
  );
}

setTheme(null);
render(
  <main>
    <Summary title={[profile.title]} profile={profile} />
    {tree.root.width > 0 ? <Graph /> : <div class="state" role="status"><h2>No samples</h2>{profile.empty && <p>{describeEmpty(profile.empty)}</p>}</div>}
  </main>,
  document.body,
);
