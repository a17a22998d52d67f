import "./shell.css";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { Findings } from "../components/Findings";
import { Failure, Loading } from "../components/Loaded";
import { Notice, NotLogged } from "../components/Notice";
import { OpPanel } from "../panel/OpPanel";
import { opened, run, selectedOp, snapshot, view } from "../state/app";
import { keptPlace } from "../state/places";
import { VIEWS, type View, viewsOf } from "../views/registry";
import { ExportMenu } from "./ExportMenu";
import { Pickers } from "./Pickers";
import { SearchBox } from "./SearchBox";
import { Tabs, tabId, VIEW_PANEL_ID } from "./Tabs";
import { openSnapshot, type Selection, useSelection } from "./useSelection";

export function App() {
  const selection = useSelection();
  const shown = opened.value?.revision === selection.outline?.revision ? opened.value : null;
  // A snapshot without ops has only Keras' layers to show, and the Graph view draws those.
  const wanted = view.value || (shown?.op_count === 0 ? "graph" : "");
  const current = viewsOf(shown).find((each) => each.id === wanted) ?? VIEWS[0];
  const snapshotKey = current.standsAlone
    ? ""
    : JSON.stringify([shown?.run, shown?.name, shown?.rank]);
  const hasView = shown || (current.standsAlone && selection.runs?.runs.length);

  return (
    <>
      <header class="top">
        <h1 class="visually-hidden">Op Graph</h1>
        <div class="top-row">
          <Pickers selection={selection} />
          {shown && <ExportMenu />}
        </div>
        {!!hasView && (
          <div class="top-row">
            <Tabs current={current} />
            <SearchBox />
          </div>
        )}
      </header>
      {hasView ? (
        <div class="workspace" key={snapshotKey}>
          <main>
            <ViewPanel key={current.id} view={current} />
          </main>
          {shown && selectedOp.value && <OpPanel />}
        </div>
      ) : (
        <main class="view">
          <NothingOpen selection={selection} />
        </main>
      )}
    </>
  );
}

function ViewPanel({ view }: { view: View }) {
  const [fault] = useErrorBoundary(console.error);
  const panel = useKeptScroll(view.id);
  return (
    <div class="view" id={VIEW_PANEL_ID} role="tabpanel" aria-labelledby={tabId(view)} ref={panel}>
      {fault ? (
        <Failure message={`A fault in tb-opgraph, not in your logs: ${fault}`} />
      ) : (
        <view.component />
      )}
    </div>
  );
}

/** A view's content comes later than the view, so this waits until there is enough to scroll. */
function useKeptScroll(viewId: string) {
  const panel = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = panel.current as HTMLDivElement;
    const kept = keptPlace(`view ${viewId}`, { top: 0 });
    const waiting = new MutationObserver(() => element.scrollTo(0, kept.top));
    waiting.observe(element, { childList: true, subtree: true });
    element.onscroll = () => {
      kept.top = element.scrollTop;
      waiting.disconnect();
    };
    return () => waiting.disconnect();
  }, []);
  return panel;
}

function NothingOpen({ selection }: { selection: Selection }) {
  const { waiting, runs, listing } = selection;
  const findings = [...(listing?.findings ?? []), ...(runs?.findings ?? [])];
  if (waiting.error !== undefined) {
    return (
      <Notice title="This could not be opened">
        <Failure message={waiting.error} retry={waiting.retry} />
        <Findings findings={findings} />
        {(run.value || snapshot.value) && (
          <button type="button" class="button" onClick={() => openSnapshot("")}>
            Open the default snapshot
          </button>
        )}
      </Notice>
    );
  }
  const isEmpty = listing ? !selection.snapshot : runs?.runs.length === 0;
  if (!isEmpty) return <Loading progress={waiting.progress} />;
  const title = listing
    ? `Run “${listing.run}” has no step to show`
    : "No graph or profile was found";
  if (findings.length === 0) return <NotLogged title={title} />;
  return (
    <Notice title={title}>
      <Findings findings={findings} />
    </Notice>
  );
}
