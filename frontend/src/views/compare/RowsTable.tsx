import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Params } from "../../api/client";
import { useData } from "../../api/hooks";
import { Grid, type GridColumn } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { Path } from "../../components/Names";
import { Notice } from "../../components/Notice";
import { PhaseMark } from "../../components/Phase";
import { formatBytes, UNKNOWN } from "../../format";
import { reloads, search, searchParams } from "../../state/app";
import { formatSort, parseSort } from "../../state/sort";
import {
  Delta,
  DeltaBar,
  formatDelta,
  formatPercent,
  StatusLabel,
  Time,
  toneOf,
  VerdictLabel,
} from "./cells";
import { changesOnly, currentPick, pickOf, SIDES, setPick, sort } from "./state";
import type { Overview, Page, Row, SideName, TableName } from "./types";

/** Three blocks are fetched: the one in sight and its neighbours. */
const BLOCK = 100;

/** The server declares each column's label and help; this is how it is drawn. */
type Look = Omit<GridColumn, "label" | "help"> & { cell(row: Row, page: Page): ComponentChildren };

function nameColumn(side: SideName): Look {
  return {
    key: side,
    width: 150,
    grow: 1,
    cell: (row) => {
      const name = row[side];
      if (name === null) return <span class="muted">{UNKNOWN}</span>;
      return (
        <>
          {row.phase && (
            <span class="compare-phase" role="img" aria-label={row.phase} title={row.phase}>
              <PhaseMark phase={row.phase} />
            </span>
          )}
          <Path name={name} />
        </>
      );
    },
  };
}

/** For what is paired by its name. A kernel's is long, and begins with what tells most. */
const sharedName = (label: string) => ({
  key: "b",
  label,
  help: "Paired by name",
  width: 260,
  grow: 4,
  cell: (row: Row) => (
    <span class="clipped" title={row.b ?? row.a ?? ""}>
      {row.b ?? row.a}
    </span>
  ),
});
const SHARED_NAMES: Partial<Record<TableName, Look[]>> = {
  kernels: [sharedName("Kernel")],
  collectives: [sharedName("Collective")],
};

const STRUCTURE: Look = {
  key: "status",
  width: 180,
  grow: 1,
  cell: (row) => (
    <>
      <StatusLabel status={row.status} />
      <span class="compare-changes clipped" title={row.changes}>
        {row.changes}
      </span>
    </>
  ),
};

const TIMES: Look[] = [
  ...SIDES.map((side) => ({
    key: `${side}_us`,
    width: 80,
    numeric: true,
    cell: (row: Row) => <Time time={row.time} side={side} />,
  })),
  {
    key: "delta_us",
    width: 150,
    numeric: true,
    cell: (row, page) => <DeltaBar time={row.time} largest={page.largest_delta_us} />,
  },
  {
    key: "delta_percent",
    width: 72,
    numeric: true,
    cell: ({ time }) => (
      <span class={toneOf(time.verdict)}>{formatPercent(time.delta_percent)}</span>
    ),
  },
  { key: "verdict", width: 76, cell: (row) => <VerdictLabel verdict={row.time.verdict} /> },
];

const deltaColumn = (field: "forward" | "backward" | "transfer" | "wait" | "exposed"): Look => ({
  key: `${field}_delta_us`,
  width: field === "exposed" ? 120 : 92,
  numeric: true,
  cell: (row) => <Delta time={row[field]} />,
});
const PASSES = (["forward", "backward"] as const).map(deltaColumn);
const OF_COLLECTIVES = (["transfer", "wait", "exposed"] as const).map(deltaColumn);

const HELD: Look = {
  key: "held_delta_bytes",
  width: 88,
  numeric: true,
  cell: ({ held_for_backward: held }) => (
    <span
      class={held?.delta_bytes ? undefined : "muted"}
      title={`${formatBytes(held?.a_bytes)} → ${formatBytes(held?.b_bytes)}`}
    >
      {formatDelta(held?.delta_bytes ?? null, formatBytes)}
    </span>
  ),
};

function columnsOf(overview: Overview, table: TableName): (Look & GridColumn)[] {
  const timed = overview.time_level !== null;
  const isLayers = table === "layers" || table === "blocks";
  const looks = [
    ...(SHARED_NAMES[table] ?? SIDES.map(nameColumn)),
    STRUCTURE,
    ...(timed ? TIMES : []),
    ...(timed && isLayers ? PASSES : []),
    ...(table === "collectives" ? OF_COLLECTIVES : []),
    ...(isLayers && overview.memory.some((row) => row.delta_bytes) ? [HELD] : []),
  ];
  const headings = new Map(overview.columns.map((heading) => [heading.key, heading]));
  return looks.map((look) => ({ label: "", help: "", ...headings.get(look.key), ...look }));
}

interface Props {
  table: TableName;
  label: string;
  params: Params;
  overview: Overview;
}

export function RowsTable({ table, label, params, overview }: Props) {
  const [block, setBlock] = useState(0);
  const order = parseSort(sort.value);
  const list = {
    ...params,
    ...searchParams.value,
    table,
    changes_only: changesOnly.value === "1",
    sort: order?.key,
    descending: order?.descending,
  };
  const window = { offset: Math.max(0, block - 1) * BLOCK, limit: 3 * BLOCK };
  const remote = useData<Page>("compare_rows", { ...list, ...window }, reloads.value);
  const kind = table === "ops" ? "op" : table === "layers" || table === "blocks" ? "layer" : null;
  const columns = columnsOf(overview, table);
  const pick = currentPick();

  function rowAt(page: Page, index: number) {
    const row = page.rows[index - page.offset];
    if (!row) return undefined;
    const selected = pick?.kind === kind && row[pick.side] === pick.name;
    return {
      cells: columns.map((column) => column.cell(row, page)),
      selected,
      activate: () => kind && setPick(selected ? null : pickOf(row, kind)),
    };
  }

  return (
    <Loaded remote={remote}>
      {(page) =>
        page.row_count === 0 ? (
          <Notice title={search.value ? "No row matches the search" : "No changes"}>
            {!search.value && "Nothing here differs in structure, or in time beyond noise."}
          </Notice>
        ) : (
          <Grid
            label={label}
            isTree={false}
            columns={columns}
            rowCount={page.row_count}
            rowAt={(index) => rowAt(page, index)}
            sort={order}
            onSort={(next) => {
              sort.value = formatSort(next);
            }}
            onScroll={(first) => setBlock(Math.floor(first / BLOCK))}
            listKey={JSON.stringify(list)}
            reveal={null}
            busy={remote.loading}
          />
        )
      }
    </Loaded>
  );
}
