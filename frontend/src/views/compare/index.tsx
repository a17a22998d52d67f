import "./compare.css";
import { useEffect } from "preact/hooks";
import { useData } from "../../api/hooks";
import { Failure, Loaded, Loading } from "../../components/Loaded";
import { Notice } from "../../components/Notice";
import { Segmented } from "../../components/Segmented";
import { reloads } from "../../state/app";
import { GraphControls, Graphs } from "./Graphs";
import { ManyRuns } from "./ManyRuns";
import { Picked } from "./Picked";
import { RowsTable } from "./RowsTable";
import { Summary } from "./Summary";
import * as state from "./state";
import { Toolbar } from "./Toolbar";
import type { Overview, Row, TableName } from "./types";

const TABLES: Record<TableName, string> = {
  layers: "Layers",
  blocks: "Blocks",
  ops: "Ops",
  op_types: "Op types",
  devices: "Devices",
};

const LOG_ANOTHER = `Change something, and log the step again into another folder of the logdir:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/wider")])
To compare with an earlier export:
    tb-opgraph diff baseline.json logs`;

export function CompareView() {
  const remote = useData<{ runs: string[] }>("compare_runs", {}, reloads.value);
  return <Loaded remote={remote}>{({ runs }) => <Runs runs={runs} />}</Loaded>;
}

function Runs({ runs }: { runs: string[] }) {
  const sides = state.currentSides(runs);
  const params = state.sideParams(sides);
  // A link must show the same two runs later, whatever has been logged since.
  useEffect(() => {
    state.stored.b.run.value = sides.b.run;
  }, [sides.b.run]);
  return (
    <div class="compare-view">
      <Toolbar runs={runs} sides={sides} />
      <Comparison key={JSON.stringify(params)} sides={sides} />
    </div>
  );
}

function Comparison({ sides }: { sides: state.Sides }) {
  const params = state.sideParams(sides);
  const remote = useData<Overview>("compare_overview", params, reloads.value);
  const overview = remote.data;
  const pick = state.currentPick();
  const partner = useData<{ row: Row | null }>(
    pick && overview ? "compare_partner" : null,
    { ...params, side: pick?.side, [pick?.kind ?? "op"]: pick?.name },
    reloads.value,
  );
  if (remote.error !== undefined) return <Failure message={remote.error} />;
  if (!overview) return <Loading progress={remote.progress} />;

  const more = state.moreRuns().filter((run) => run !== sides.a.run && run !== sides.b.run);
  const { a, b } = overview;
  if (a.run === b.run && a.snapshot === b.snapshot && more.length === 0) {
    return (
      <Notice title="Pick two runs or snapshots" fix={LOG_ANOTHER}>
        A and B are the same snapshot.
      </Notice>
    );
  }

  const sections = [
    ...Object.entries(TABLES).filter(([name]) => overview.row_counts[name as TableName]),
    ["graphs", "Graphs"] as const,
    ...(more.length ? [["runs", "All runs"] as const] : []),
  ].map(([value, label]) => ({ value, label }));
  const shown = sections.find(({ value }) => value === state.section.value) ?? sections[0];
  const { value: section = "graphs", label = "" } = shown ?? {};
  const picked = partner.data?.row ?? null;

  return (
    <>
      {section !== "runs" && <Summary overview={overview} isBrief={section === "graphs"} />}
      <div class="toolbar">
        <Segmented
          label="What to compare"
          value={section}
          options={sections}
          onChange={(value) => {
            state.section.value = value;
          }}
        />
        {section === "graphs" ? <GraphControls /> : <ChangesOnly />}
      </div>
      <div class="compare-body">
        {section === "graphs" ? (
          <Graphs sides={sides} picked={partner.loading ? null : picked} />
        ) : section === "runs" ? (
          <ManyRuns sides={sides} more={more} />
        ) : (
          <RowsTable
            key={section}
            table={section as TableName}
            label={label}
            params={params}
            timed={overview.time_level !== null}
          />
        )}
      </div>
      {picked && section !== "runs" && <Picked row={picked} inGraphs={section === "graphs"} />}
    </>
  );
}

function ChangesOnly() {
  return (
    <label class="check" title="Rows that differ in structure, or in time beyond noise">
      <input
        type="checkbox"
        checked={state.changesOnly.value === "1"}
        onChange={(event) => {
          state.changesOnly.value = event.currentTarget.checked ? "1" : "";
        }}
      />
      Changes only
    </label>
  );
}
