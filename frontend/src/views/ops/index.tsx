import "./ops.css";
import { batch } from "@preact/signals";
import { useLayoutEffect, useState } from "preact/hooks";
import { useSnapshotData } from "../../api/hooks";
import type { Measure } from "../../api/measures";
import type { Cost, Phase } from "../../api/types";
import { Grid, type GridRow } from "../../components/Grid";
import { Failure, Loaded, Loading } from "../../components/Loaded";
import { AmongNames } from "../../components/Names";
import { Hidden, NoOps, Notice } from "../../components/Notice";
import { formatCount, formatTime, plural } from "../../format";
import { opened, selectedOp, step } from "../../state/app";
import { toggled } from "../../state/lists";
import {
  filterParams,
  filters,
  GRAPH_ORDER,
  plumbing,
  plumbingIsForced,
  showOps,
  sort,
  sortChoice,
} from "../../state/opFilter";
import { formatSort } from "../../state/sort";
import { gridColumn, groupCell, opCell } from "./cells";
import { groupBy, openGroups, setOpenGroups, shownColumnKeys } from "./state";
import { Toolbar } from "./Toolbar";
import type { Choices, Page, Whereabouts } from "./types";

/** A request brings the block in sight, the one before it and the two after it. */
const BLOCK_ROWS = 50;

export function OpsView() {
  const choices = useSnapshotData<Choices>("op_choices", { step: null });
  if (opened.value?.op_count === 0) return <NoOps />;
  return <Loaded remote={choices}>{(data) => <OpTable choices={data} />}</Loaded>;
}

function OpTable({ choices }: { choices: Choices }) {
  const [block, setBlock] = useState(0);
  const columns = choices.columns.filter(
    ({ key }) => key === "name" || shownColumnKeys.value.includes(key),
  );
  const list = { ...filterParams.value, group: groupBy.value || null };
  const listKey = JSON.stringify(list);
  const rows = { ...list, open: openGroups.value };

  // The critical path takes a replay of the steps, for which the first rows do not wait.
  const [hasRows, setHasRows] = useState(false);
  const remote = useSnapshotData<Page>("ops", {
    ...rows,
    columns: columns.map(({ key }) => key).filter((key) => hasRows || key !== "critical"),
    offset: Math.max(0, block - 1) * BLOCK_ROWS,
    limit: 4 * BLOCK_ROWS,
  });
  const page = remote.data;
  useLayoutEffect(() => setHasRows(hasRows || !!page), [page]);

  const op = selectedOp.value;
  const located = useSnapshotData<Page>(op ? "ops" : null, { ...rows, limit: 0, locate: op });

  const row = located.loading ? undefined : located.data?.located;
  const whereabouts = located.loading ? null : located.data?.whereabouts;

  return (
    <>
      <Toolbar choices={choices} page={page} />
      {row === null && whereabouts && <OutOfSight op={op} whereabouts={whereabouts} />}
      {remote.error !== undefined && <Failure message={remote.error} retry={remote.retry} />}
      {!page && remote.loading && <Loading progress={remote.progress} />}
      {page?.row_count === 0 && <NoMatch hidden={page.hidden} />}
      {page && page.row_count > 0 && (
        <AmongNames names={namesIn(page, columns)}>
          {" "}
          <Grid
            label="Ops"
            isTree={!!groupBy.value}
            columns={columns.map(gridColumn)}
            rowCount={page.row_count}
            rowAt={(index) => gridRow(page, index, columns)}
            sort={sort.value}
            onSort={(next) => {
              sortChoice.value = formatSort(next) || GRAPH_ORDER;
            }}
            onScroll={(first) => setBlock(Math.floor(first / BLOCK_ROWS))}
            listKey={listKey}
            reveal={!op || row === null ? null : { row: row ?? null, key: op }}
            busy={remote.loading}
          />
        </AmongNames>
      )}
      {page && <StatusLine page={page} />}
    </>
  );
}

function namesIn(page: Page, columns: Measure[]): string[] {
  const paths = columns.filter(({ unit }) => unit === "path");
  return page.rows
    .flatMap((row) => ("op" in row ? paths.map(({ key }) => row.op[key]) : row.group.name))
    .filter((name) => typeof name === "string");
}

function gridRow(page: Page, index: number, columns: Measure[]): GridRow | undefined {
  const row = page.rows[index - page.offset];
  if (!row) return undefined;
  if ("op" in row) {
    return {
      cells: columns.map((column) => opCell(row.op, column, page.largest[column.key])),
      selected: row.op.name === selectedOp.value,
      level: groupBy.value ? 2 : undefined,
      activate: () => {
        selectedOp.value = row.op.name;
      },
    };
  }
  const toggle = () => setOpenGroups(toggled(openGroups.value, row.group.name));
  const cells = columns.map((column) => groupCell(row.group, column, page.largest_group));
  // While a change of grouping is under way, these rows may stand in a plain grid.
  const tree = groupBy.value ? { level: 1, expanded: row.group.open, toggle } : {};
  return { cells, strong: true, activate: toggle, ...tree };
}

function OutOfSight({ op, whereabouts }: { op: string; whereabouts: Whereabouts }) {
  const { filtered_out, is_hidden_plumbing, closed_group } = whereabouts;
  function show() {
    batch(() => {
      if (filtered_out) showOps({});
      if (is_hidden_plumbing) plumbing.value = "show";
      if (closed_group !== null) setOpenGroups([...openGroups.value, closed_group]);
    });
  }
  const reason = filtered_out
    ? "is left out by the search or a filter"
    : is_hidden_plumbing
      ? "is plumbing, which is hidden"
      : "is in a closed group";
  return <Hidden name={op} reason={reason} onShow={show} />;
}

function NoMatch({ hidden }: { hidden: Cost }) {
  return (
    <Notice title={hidden.op_count > 0 ? "Only plumbing matches" : "No op matches"}>
      <button
        type="button"
        class="button"
        onClick={() => {
          if (hidden.op_count > 0) plumbing.value = "show";
          else showOps({});
        }}
      >
        {hidden.op_count > 0
          ? `Show ${plural(hidden.op_count, "plumbing op")}`
          : "Clear the search and filters"}
      </button>
    </Notice>
  );
}

function StatusLine({ page }: { page: Page }) {
  const shown = page.phases[filters.phase.value as Phase] ?? page.all;
  const { hidden } = page;
  const isShown = plumbingIsForced.value || plumbing.value === "show";
  return (
    <div class="status-line">
      <span role="status">
        {formatCount(shown.op_count)} of {plural(opened.value?.op_count ?? 0, "op")}
        {shown.self !== null &&
          `, ${formatTime(shown.self)} ${step.value ? "in this step" : "per step"}`}
      </span>
      <label
        class="check"
        title="Constants, reads, identities and other ops that only hold or pass on a value. One that takes over 0.5% of the op time is always shown."
      >
        <input
          type="checkbox"
          checked={isShown}
          disabled={plumbingIsForced.value}
          onChange={() => {
            plumbing.value = isShown ? "hide" : "show";
          }}
        />
        Show plumbing
        {hidden.op_count > 0 && (
          <span class="muted">
            ({formatCount(hidden.op_count)} hidden
            {hidden.self !== null && `, ${formatTime(hidden.self)}`})
          </span>
        )}
      </label>
    </div>
  );
}
