/** Phases and layers of several runs, each against the baseline A. */
import { useEffect } from "preact/hooks";
import { useData } from "../../api/hooks";
import { Grid, type GridColumn } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { Path } from "../../components/Names";
import { capitalize, formatCount, formatTime, UNKNOWN } from "../../format";
import { reloads, search, searchParams } from "../../state/app";
import { arrowOf, formatPercent, isReal, StatusLabel, toneOf } from "./cells";
import { Notes } from "./Notes";
import {
  changesOnly,
  hasOtherBatch,
  moreSides,
  type Side,
  setMoreSides,
  sideParams,
} from "./state";
import type { Line, Many, Note, Overview } from "./types";

const hasChanged = (line: Line) =>
  line.cells.some((cell) => cell && (cell.status !== "same" || isReal(cell.time.verdict)));

export function ManyRuns({ sides, more }: { sides: Overview; more: Side[] }) {
  const params = {
    ...sideParams(sides),
    ...searchParams.value,
    more: more.map(({ run }) => run),
    more_snapshot: more.map(({ snapshot }) => snapshot),
  };
  const remote = useData<Many>("compare_many", params, reloads.value);
  const linkOf = (run: string) => remote.data?.runs.find((each) => each.run === run)?.link;
  const batch = sides.a.examples_per_step;
  const otherBatches = (remote.data?.runs ?? []).filter(
    ({ examples_per_step: own }) => batch && own && own !== batch,
  );

  useEffect(() => {
    if (remote.loading) return;
    const pinned = ({ run, snapshot }: Side) => ({
      run,
      snapshot: snapshot || (linkOf(run)?.name ?? ""),
    });
    setMoreSides(moreSides().map(pinned));
  }, [remote.data, remote.loading]);

  useEffect(() => {
    hasOtherBatch.value = otherBatches.length > 0 || !!remote.data?.per_example;
    return () => {
      hasOtherBatch.value = false;
    };
  }, [remote.data]);

  const replaced = more
    .filter(({ run }) => linkOf(run)?.is_stand_in)
    .map(({ run }) => `The link's snapshot of run “${run}” is gone, so its newest is shown.`);
  const sizes = otherBatches.map(
    (each) => `${formatCount(each.examples_per_step)} in ${each.label}`,
  );
  const batches = `A step holds ${formatCount(batch)} examples in the baseline, but ${sizes.join(" and ")}. Choose Per example to compare their speed.`;
  return (
    <Loaded remote={remote}>
      {(many) => (
        <>
          <Notes
            notes={notesOf(
              many,
              sizes.length && !many.per_example ? [batches, ...replaced] : replaced,
            )}
          />
          <Lines many={many} baseline={sides.a.label} busy={remote.loading} />
        </>
      )}
    </Loaded>
  );
}

/** Each note once, with the runs that it is about: to a note, each of them is B. */
function notesOf(many: Many, warnings: string[]): Note[] {
  const found = new Map<string, { note: Note; runs: string[] }>();
  for (const { label, findings } of many.runs) {
    for (const note of findings) {
      found.set(note.message, { note, runs: [...(found.get(note.message)?.runs ?? []), label] });
    }
  }
  return [
    ...[...many.failures, ...warnings].map(
      (message): Note => ({ code: "all_runs", message, fix: "", severity: "warning" }),
    ),
    ...[...found.values()].map(({ note, runs }) => ({
      ...note,
      message: `With ${runs.join(", ")} as B: ${note.message}`,
    })),
  ];
}

function Lines({ many, baseline, busy }: { many: Many; baseline: string; busy: boolean }) {
  const totals = [...many.whole, ...many.phases];
  const lines = [
    ...totals,
    ...many.layers.filter((line) => !changesOnly.value || hasChanged(line)),
  ];
  const runColumn = (run: string, help: string, key: string): GridColumn => {
    const label = <span class="clipped">{run}</span>;
    return { key, label, help, width: 240, grow: 1, numeric: true, sortable: false };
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
    runColumn(`${baseline} (baseline)`, "Time in A", "baseline"),
    ...many.runs.map(({ label, summary }, index) => runColumn(label, summary, String(index))),
  ];

  function rowAt(index: number) {
    const line = lines[index];
    if (!line) return undefined;
    const isTotal = index < totals.length;
    const name = isTotal ? capitalize(line.name) : <Path name={line.name} />;
    const cells = line.cells.map((cell, place) => (
      <Cell key={place} cell={cell} baseline={line.a_us} />
    ));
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
        listKey={changesOnly.value + search.value}
        reveal={null}
        busy={busy}
      />
    </div>
  );
}

function Cell({ cell, baseline }: { cell: Line["cells"][number]; baseline: number | null }) {
  if (!cell)
    return (
      <span class="compare-cell muted">
        {UNKNOWN}
        <span />
      </span>
    );
  const { time, status } = cell;
  return (
    <>
      {status !== "same" && <StatusLabel status={status} />}
      {time.a_us !== null && formatTime(time.a_us) !== formatTime(baseline) && (
        <span class="muted" title="The baseline's time in what this run holds too: see the notes">
          {formatTime(time.a_us)} →
        </span>
      )}
      <span class="compare-cell" title={time.verdict?.replaceAll("_", " ")}>
        {formatTime(time.b_us)}
        <span class={toneOf(time.verdict)}>
          {time.delta_percent !== null && arrowOf(time.verdict) + formatPercent(time.delta_percent)}
        </span>
      </span>
    </>
  );
}
