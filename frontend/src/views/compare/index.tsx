import "./compare.css";
import { useEffect } from "preact/hooks";
import { useData } from "../../api/hooks";
import { Failure, Loaded, Loading } from "../../components/Loaded";
import { link } from "../../components/link";
import { Notice } from "../../components/Notice";
import { Segmented } from "../../components/Segmented";
import { reloads } from "../../state/app";
import { Flag } from "./Flag";
import { GraphControls, Graphs } from "./Graphs";
import { ManyRuns } from "./ManyRuns";
import { Picked } from "./Picked";
import { RowsTable } from "./RowsTable";
import { Summary } from "./Summary";
import * as state from "./state";
import { Toolbar } from "./Toolbar";
import type { Overview, Row, Runs, SideName, TableName } from "./types";

const TABLES: Record<TableName, string> = {
  layers: "Layers",
  blocks: "Blocks",
  ops: "Ops",
  op_types: "Op types",
  kernels: "Kernels",
  collectives: "Collectives",
  devices: "Devices",
};

const LOG_ANOTHER = `Change something, and log the step again into another folder of the logdir:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/wider")])
To compare with an earlier export:
    tb-opgraph diff baseline.json logs`;

export function CompareView() {
  const remote = useData<Runs>("compare_runs", {}, reloads.value);
  return <Loaded remote={remote}>{(known) => <Pair known={known} />}</Loaded>;
}

function Pair({ known }: { known: Runs }) {
  const asked = state.currentSides(known);
  const unusable = known.runs.find(
    ({ name, problem }) => problem && state.SIDES.some((side) => asked[side].run === name),
  );
  const route = unusable ? null : "compare_overview";
  const remote = useData<Overview>(route, state.sideParams(asked), reloads.value);
  const answer = unusable ? undefined : remote.data;
  // Pinning asks again for the very same two, which must not blank the view.
  const isCurrent = (name: SideName) =>
    answer?.[name].run === asked[name].run && answer.links[name].name === asked[name].snapshot;
  const overview = !remote.loading || state.SIDES.every(isCurrent) ? answer : undefined;
  const gone = state.SIDES.filter((name) => overview?.links[name].is_stand_in && !isCurrent(name));
  const pin = (name: SideName) =>
    overview && state.pin(name, { run: overview[name].run, snapshot: overview.links[name].name });

  useEffect(() => {
    if (remote.loading) return;
    for (const name of state.SIDES) if (!gone.includes(name)) pin(name);
  }, [overview, remote.loading]);

  return (
    <div class="compare-view">
      <Toolbar known={known} sides={overview ?? asked} overview={overview} />
      {gone.map((name) => (
        <p key={name} class="hidden-note compare-gone" role="status">
          The link's snapshot is no longer in run “{asked[name].run}”, so {name.toUpperCase()} is
          that of {overview?.[name].snapshot_label}. {link("Keep it", () => pin(name))}
        </p>
      ))}
      {unusable ? (
        <Notice title={`Run “${unusable.name}” has nothing to compare`}>{unusable.problem}</Notice>
      ) : remote.error !== undefined ? (
        <Failure message={remote.error} />
      ) : overview ? (
        <Comparison key={JSON.stringify([overview.a, overview.b])} overview={overview} />
      ) : (
        <Loading progress={remote.progress} />
      )}
    </div>
  );
}

function Comparison({ overview }: { overview: Overview }) {
  const params = state.sideParams(overview);
  const pick = state.currentPick();
  const partner = useData<{ row: Row | null }>(
    pick ? "compare_partner" : null,
    { ...params, side: pick?.side, [pick?.kind ?? "op"]: pick?.name },
    reloads.value,
  );

  const { a, b } = overview;
  const more = state.moreSides().filter(({ run }) => run !== a.run && run !== b.run);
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
          <Graphs sides={overview} picked={partner.loading ? null : picked} />
        ) : section === "runs" ? (
          <ManyRuns sides={overview} more={more} />
        ) : (
          <RowsTable
            key={section}
            table={section as TableName}
            label={label}
            params={params}
            overview={overview}
          />
        )}
      </div>
      {picked && section !== "runs" && <Picked row={picked} inGraphs={section === "graphs"} />}
    </>
  );
}

function ChangesOnly() {
  return (
    <Flag
      label="Changes only"
      help="Rows that differ in structure, or in time beyond noise"
      flag={state.changesOnly}
    />
  );
}
