/** The bar at the top, and the page under it. */

import { useEffect } from "preact/hooks";
import { CapturePage } from "../capture/CapturePage";
import { CapturesPage } from "../capture/CapturesPage";
import { ComparePage } from "../compare/ComparePage";
import { ExplorePage } from "../explore/ExplorePage";
import { FilePage } from "../file/FilePage";
import { OpenFile } from "../file/OpenFile";
import { useKeys } from "../flame/useKeys";
import logo from "../logo.svg";
import { OverviewPage } from "../overview/OverviewPage";
import { TargetsPage } from "../targets/TargetsPage";
import { Link } from "./Link";
import { prepareFormats } from "./range";
import { RangePicker } from "./RangePicker";
import { Reader } from "./Reader";
import { Shortcuts } from "./Shortcuts";
import { ThemeButton } from "./ThemeButton";
import { navigate, useView } from "./useView";
import { HOME, pageOf } from "./view";

const TABS = ["Overview", "Explore", "Compare", "Captures", "Targets"];

export function App({ canCapture, onLogOut }: { canCapture: boolean; onLogOut: (() => void) | undefined }) {
  const view = useView();
  const { page, query } = view;
  const needsToken = onLogOut !== undefined;
  useEffect(prepareFormats, []);

  const viewOf = (tab: string) => pageOf(view, tab.toLowerCase(), tab === "Explore" || tab === "Compare" ? { query } : {});
  useKeys((key) => {
    const tab = TABS[Number(key) - 1];
    if (tab) navigate(viewOf(tab));
  });

  return (
    <>
      <header>
        <Link class="brand" to={HOME}><img src={logo} alt="" width={20} height={20} /> Pilotlight</Link>
        <nav aria-label="Pages">
          {TABS.map((tab) => <Link key={tab} to={viewOf(tab)} aria-current={tab.toLowerCase().startsWith(page)}>{tab}</Link>)}
        </nav>
        {(page === "overview" || page === "explore") && <RangePicker range={view} onPick={navigate} />}
        <div class="tools">
          <OpenFile />
          <ThemeButton />
          <Shortcuts />
          {onLogOut && <Reader />}
          {onLogOut && <button type="button" class="quiet" onClick={onLogOut}>Log out</button>}
        </div>
      </header>
      {page === "overview" && <OverviewPage needsToken={needsToken} />}
      {page === "explore" && <ExplorePage needsToken={needsToken} />}
      {page === "compare" && <ComparePage />}
      {page === "captures" && <CapturesPage canCapture={canCapture} />}
      {page === "capture" && <CapturePage key={view.capture} canCapture={canCapture} />}
      {page === "targets" && <TargetsPage needsToken={needsToken} />}
      {page === "file" && <FilePage key={view.file} />}
    </>
  );
}
