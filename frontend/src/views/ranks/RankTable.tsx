import { useMemo } from "preact/hooks";
import { formatValue, isNumeric, type MeasureTable } from "../../api/measures";
import { Card } from "../../components/Card";
import { Grid, ROW_HEIGHT } from "../../components/Grid";
import { hashParam } from "../../state/hash";
import { formatSort, parseSort } from "../../state/sort";

const ROWS_IN_SIGHT = 10;
const sortChoice = hashParam("ranks.sort", "-delay");
const naturally = new Intl.Collator("en", { numeric: true }).compare;

function compare(a: unknown, b: unknown): number {
  return typeof a === "string" ? naturally(a, String(b)) : Number(a) - Number(b);
}

interface Props {
  table: MeasureTable;
  selected: number;
  onSelect: (rank: number) => void;
}

export function RankTable({ table: { columns, rows }, selected, onSelect }: Props) {
  const sort = parseSort(sortChoice.value);
  const sorted = useMemo(() => {
    if (!sort) return rows;
    return rows.toSorted((a, b) => compare(a[sort.key], b[sort.key]) * (sort.descending ? -1 : 1));
  }, [rows, sortChoice.value]);
  const height = (Math.min(rows.length, ROWS_IN_SIGHT) + 1) * ROW_HEIGHT;
  return (
    <Card title="All ranks" note="per step">
      <div class="rank-table" style={{ height: `${height}px` }}>
        <Grid
          label="Ranks"
          isTree={false}
          columns={columns.map((column) => ({
            ...column,
            width: Math.max(76, column.label.length * 6 + 36),
            grow: 1,
            numeric: isNumeric(column.unit),
          }))}
          rowCount={sorted.length}
          rowAt={(index) => {
            const row = sorted[index];
            return (
              row && {
                cells: columns.map(({ key, unit }) => formatValue(unit, row[key])),
                selected: row.rank === selected,
                activate: () => onSelect(row.rank as number),
              }
            );
          }}
          sort={sort}
          onSort={(next) => {
            sortChoice.value = formatSort(next);
          }}
          listKey={sortChoice.value}
          reveal={{ row: sorted.findIndex((row) => row.rank === selected), key: selected }}
          busy={false}
        />
      </div>
    </Card>
  );
}
