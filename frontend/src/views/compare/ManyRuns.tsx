/** Phases and layers of several runs, each against the baseline A. */
import { useData } from "../../api/hooks";
import { Grid, type GridColumn } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { Path } from "../../components/Names";
import { capitalize, formatTime, UNKNOWN } from "../../format";
import { reloads } from "../../state/app";
import { formatPercent, isReal, StatusLabel, toneOf } from "./cells";
import { changesOnly, type Sides, sideParams } from "./state";
import type { Line, Many } from "./types";

const hasChanged = (line: Line) =>
  line.cells.some((cell) => cell && (cell.status !== "same" || isReal(cell.time.verdict)));

export function ManyRuns({ sides, more }: { sides: Sides; more: string[] }) {
  const remote = useData<Many>("compare_many", { ...sideParams(sides), more }, reloads.value);
  return (
    <Loaded remote={remote}>
      {(many) => <Lines many={many} baseline={sides.a.run} busy={remote.loading} />}
    </Loaded>
  );
}

function Lines({ many, baseline, busy }: { many: Many; baseline: string; busy: boolean }) {
  const totals = [...many.whole, ...many.phases];
  const lines = [
    ...totals,
    ...many.layers.filter((line) => !changesOnly.value || hasChanged(line)),
  ];
  const runColumn = (run: string, help: string, key: string): GridColumn => {
    const label = <span class="clipped">{run}</span>;
    return { key, label, help, width: 210, grow: 1, numeric: true, sortable: false };
  };
  const columns = [
    {
      key: "name",
      label: "Phase or layer",
      help: "As named in A",
      width: 190,
      grow: 2,
      sortable: false,
    },
    runColumn(`${baseline} (baseline)`, "Time per step in A", "baseline"),
    ...many.runs.map(({ run, summary }, index) => runColumn(run, summary, String(index))),
  ];

  function rowAt(index: number) {
    const line = lines[index];
    if (!line) return undefined;
    const isTotal = index < totals.length;
    const name = isTotal ? capitalize(line.name) : <Path name={line.name} />;
    const cells = line.cells.map((cell, place) => <Cell key={place} cell={cell} />);
    return { cells: [name, formatTime(line.a_us), ...cells], strong: isTotal, activate() {} };
  }

  return (
    <div class="compare-many">
      <Grid
        label="All runs"
        isTree={false}
        columns={columns}
        rowCount={lines.length}
        rowAt={rowAt}
        sort={null}
        onSort={() => {}}
        listKey={changesOnly.value}
        reveal={null}
        busy={busy}
      />
    </div>
  );
}

function Cell({ cell }: { cell: Line["cells"][number] }) {
  if (!cell)
    return (
      <span class="compare-cell muted">
        {UNKNOWN}
        <span />
      </span>
    );
  const { time, status } = cell;
  const arrow = time.verdict === "slower" ? "▲ " : time.verdict === "faster" ? "▼ " : "";
  return (
    <>
      {status !== "same" && <StatusLabel status={status} />}
      <span class="compare-cell" title={time.verdict?.replaceAll("_", " ")}>
        {formatTime(time.b_us)}
        <span class={toneOf(time.verdict)}>
          {time.delta_percent !== null && arrow + formatPercent(time.delta_percent)}
        </span>
      </span>
    </>
  );
}
