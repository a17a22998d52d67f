import "./grid.css";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { keptPlace } from "../state/places";
import type { Sort } from "../state/sort";
import { Icon } from "./Icon";

export const ROW_HEIGHT = 30;
const SPARE_ROWS = 6;

export interface GridColumn {
  key: string;
  label: ComponentChildren;
  help: string;
  /** The least width in pixels, and its part of any spare width. */
  width: number;
  grow?: number;
  numeric?: boolean;
  sortable?: boolean;
}

export interface GridRow {
  cells: ComponentChildren[];
  selected?: boolean;
  /** In a tree: its depth, from 1, and whether it is open, if it holds other rows. */
  level?: number;
  expanded?: boolean;
  strong?: boolean;
  activate: () => void;
  toggle?: () => void;
}

interface Props {
  label: string;
  isTree: boolean;
  columns: GridColumn[];
  rowCount: number;
  /** Undefined for a row that has not arrived yet. */
  rowAt: (index: number) => GridRow | undefined;
  sort: Sort | null;
  onSort: (sort: Sort | null) => void;
  onScroll?: (firstRow: number) => void;
  /** The grid scrolls to the top when this changes. Otherwise it opens where it was left. */
  listKey: string;
  /** It scrolls to this row once for each key. The row is null until it is known. */
  reveal: { row: number | null; key: unknown } | null;
  busy: boolean;
}

/** A table that draws only the rows in sight. It is one tab stop, with arrow keys inside. */
export function Grid(props: Props) {
  const { columns, rowCount, rowAt, reveal, listKey } = props;
  const id = useId();
  const scroller = useRef<HTMLDivElement>(null);
  const [first, setFirst] = useState(0);
  const [inSight, setInSight] = useState(30);
  const kept = keptPlace(props.label, { listKey, top: 0, cursor: 0, revealed: null as unknown });
  const [cursor, setCursor] = useState(kept.cursor);
  kept.cursor = cursor;

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element) return;
    const observer = new ResizeObserver(() =>
      setInSight(Math.ceil(element.clientHeight / ROW_HEIGHT)),
    );
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  function moveTo(row: number, margin = 0) {
    const element = scroller.current;
    if (!element) return;
    const index = Math.max(0, Math.min(rowCount - 1, row));
    const top = index * ROW_HEIGHT;
    const lowest = top + 2 * ROW_HEIGHT - element.clientHeight;
    if (element.scrollTop > top) element.scrollTop = top - margin * element.clientHeight;
    else if (element.scrollTop < lowest) element.scrollTop = lowest + margin * element.clientHeight;
    setCursor(index);
  }

  useLayoutEffect(() => {
    if (kept.listKey === listKey) scroller.current?.scrollTo(0, kept.top);
    else moveTo(0);
    Object.assign(kept, { listKey, top: scroller.current?.scrollTop ?? 0 });
  }, [listKey]);
  useLayoutEffect(() => {
    if (!reveal) kept.revealed = null;
    else if (reveal.row !== null && reveal.key !== kept.revealed && !props.busy) {
      moveTo(reveal.row, 0.4);
      kept.revealed = reveal.key;
    }
  }, [reveal?.key, reveal?.row, props.busy]);

  function onKeyDown(event: KeyboardEvent) {
    if (event.target !== event.currentTarget || event.altKey) return;
    const row = rowAt(cursor);
    const actions: Record<string, () => void> = {
      ArrowDown: () => moveTo(cursor + 1),
      ArrowUp: () => moveTo(cursor - 1),
      PageDown: () => moveTo(cursor + inSight - 2),
      PageUp: () => moveTo(cursor - inSight + 2),
      Home: () => moveTo(0),
      End: () => moveTo(rowCount - 1),
      Enter: () => row?.activate(),
      " ": () => row?.activate(),
    };
    if (row?.toggle) actions[row.expanded ? "ArrowLeft" : "ArrowRight"] = row.toggle;
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  const start = Math.max(0, first - SPARE_ROWS);
  const end = Math.min(rowCount, first + inSight + SPARE_ROWS);
  const drawn = Array.from({ length: Math.max(0, end - start) }, (_, place) => start + place);
  const hasCursor = cursor >= start && cursor < end && rowAt(cursor) !== undefined;

  return (
    <div
      class="grid"
      ref={scroller}
      onScroll={(event) => {
        kept.top = event.currentTarget.scrollTop;
        const row = Math.floor(kept.top / ROW_HEIGHT);
        setFirst(row);
        props.onScroll?.(row);
      }}
    >
      {/* biome-ignore lint/a11y/useAriaPropsSupportedByRole: both of its roles support them. */}
      <table
        role={props.isTree ? "treegrid" : "grid"}
        tabIndex={0}
        aria-label={props.label}
        aria-rowcount={rowCount + 1}
        aria-busy={props.busy}
        aria-activedescendant={hasCursor ? `${id}-${cursor}` : undefined}
        onKeyDown={onKeyDown}
        style={{
          "--row-height": `${ROW_HEIGHT}px`,
          "--columns": columns.map((c) => `minmax(${c.width}px, ${c.grow ?? 0}fr)`).join(" "),
          minWidth: `${columns.reduce((sum, column) => sum + column.width, 0)}px`,
        }}
      >
        <thead>
          <tr aria-rowindex={1}>
            {columns.map((column) => (
              <Heading key={column.key} column={column} sort={props.sort} onSort={props.onSort} />
            ))}
          </tr>
        </thead>
        <tbody style={{ height: `${rowCount * ROW_HEIGHT}px` }}>
          {drawn.map((index) => {
            const row = rowAt(index);
            if (!row) return null;
            return (
              <tr
                key={index}
                id={`${id}-${index}`}
                class={`${index === cursor ? "cursor" : ""} ${row.strong ? "strong" : ""}`}
                style={{ top: `${index * ROW_HEIGHT}px` }}
                aria-rowindex={index + 2}
                aria-selected={row.selected}
                aria-level={row.level}
                aria-expanded={row.expanded}
                onClick={(event) => {
                  setCursor(index);
                  const onTwisty = (event.target as Element).closest(".twisty");
                  (onTwisty && row.toggle ? row.toggle : row.activate)();
                }}
              >
                {columns.map((column, place) => (
                  <td key={column.key} class={column.numeric ? "numeric" : undefined}>
                    {place === 0 && row.level !== undefined && <Twisty row={row} />}
                    {row.cells[place]}
                  </td>
                ))}
              </tr>
            );
          })}
        </tbody>
      </table>
    </div>
  );
}

function Twisty({ row }: { row: GridRow }) {
  return (
    <span class="twisty" style={{ marginLeft: `${((row.level ?? 1) - 1) * 16}px` }}>
      {row.toggle && <Icon name="chevron" turn={row.expanded ? 90 : 0} />}
    </span>
  );
}

/** A click sorts, the next one reverses, and a third goes back to the order of the graph. */
function Heading({
  column,
  sort,
  onSort,
}: { column: GridColumn } & Pick<Props, "sort" | "onSort">) {
  const mine = sort?.key === column.key ? sort : null;
  const firstWay = !!column.numeric;
  const next =
    mine && mine.descending !== firstWay
      ? null
      : { key: column.key, descending: mine ? !firstWay : firstWay };
  return (
    <th
      scope="col"
      class={column.numeric ? "numeric" : undefined}
      title={column.help}
      aria-sort={mine ? (mine.descending ? "descending" : "ascending") : undefined}
    >
      {column.sortable === false ? (
        column.label
      ) : (
        <button type="button" onClick={() => onSort(next)}>
          {column.label}
          {mine && <Icon name="arrow" turn={mine.descending ? 0 : 180} />}
        </button>
      )}
    </th>
  );
}
