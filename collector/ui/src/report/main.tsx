/** An HTML report: the flame graph of the profile that its file holds. A server may sandbox it, so it leaves the URL alone. */

import { render } from "preact";
import { useState } from "preact/hooks";
import type { Profile } from "../api";
import { FlameGraph } from "../flame/FlameGraph";
import { Summary } from "../page/Summary";
import "../page/page.css";
import "./report.css";

type Titled = Profile & { title: string };

function Report({ profile }: { profile: Titled }) {
  const [zoom, setZoom] = useState("");
  const [search, setSearch] = useState("");
  return (
    <main>
      <Summary title={[profile.title]} profile={profile} live={false} />
      {profile.total > 0
        ? <FlameGraph data={profile} zoom={zoom} search={search} onZoom={setZoom} onSearch={setSearch} />
        : <div class="state" role="status"><h2>No samples</h2></div>}
    </main>
  );
}

const profile = JSON.parse(document.getElementById("profile")?.textContent ?? "") as Titled;
render(<Report profile={profile} />, document.body);
