import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Params } from "../../api/client";
import { useData } from "../../api/hooks";
import { Grid, type GridColumn } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { Path } from "../../components/Names";
import { Notice } from "../../components/Notice";
import { PhaseMark } from "../../components/Phase";
import { UNKNOWN } from "../../format";
import { reloads, search, searchParams } from "../../state/app";
import { formatSort, parseSort } from "../../state/sort";
import { DeltaBar, formatPercent, StatusLabel, Time, toneOf, VerdictLabel } from "./cells";
import { changesOnly, currentPick, pickOf, SIDES, setPick, sort } from "./state";
import type { Page, Row, SideName, TableName } from "./types";

/** Three blocks are fetched: the one in sight and its neighbours. */
const BLOCK = 100;

type Column = GridColumn & { cell(row: Row, page: Page): ComponentChildren };

function nameColumn(side: SideName): Column {
  return {
    key: side,
    label: `In ${side.toUpperCase()}`,
    help: "Paired by structure and role, so the two names may differ",
    width: 170,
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

const STRUCTURE: Column = {
  key: "status",
  label: "Structure",
  help: "Type, shapes, dtype, attributes, inputs and device; never time",
  width: 200,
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

const TIMES: Column[] = [
  ...SIDES.map((side) => ({
    key: `${side}_us`,
    label: `Time ${side.toUpperCase()}`,
    help: "Self time, as a mean per step",
    width: 80,
    numeric: true,
    cell: (row: Row) => <Time time={row.time} side={side} />,
  })),
  {
    key: "delta_us",
    label: "Change",
    help: "B less A, per step",
    width: 170,
    numeric: true,
    cell: (row, page) => <DeltaBar time={row.time} largest={page.largest_delta_us} />,
  },
  {
    key: "delta_percent",
    label: "%",
    help: "The change as a share of the time in A",
    width: 72,
    numeric: true,
    cell: ({ time }) => (
      <span class={toneOf(time.verdict)}>{formatPercent(time.delta_percent)}</span>
    ),
  },
  {
    key: "verdict",
    label: "Verdict",
    help: "Whether the change stands out from the spread between steps",
    width: 84,
    cell: (row) => <VerdictLabel verdict={row.time.verdict} />,
  },
];

interface Props {
  table: TableName;
  label: string;
  params: Params;
  timed: boolean;
}

export function RowsTable({ table, label, params, timed }: Props) {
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
  const columns = [...SIDES.map(nameColumn), STRUCTURE, ...(timed ? TIMES : [])];
  const kind = table === "ops" ? "op" : table === "layers" || table === "blocks" ? "layer" : null;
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
