import { Icon } from "../../components/Icon";
import { Path } from "../../components/Names";
import { formatTime } from "../../format";
import { formatDelta, StatusLabel, toneOf, VerdictLabel } from "./cells";
import { section, setPick } from "./state";
import type { Row } from "./types";

/** All about the picked op or layer. A layer counts with the layers inside it. */
export function Picked({ row, inGraphs }: { row: Row; inGraphs: boolean }) {
  const { time } = row;
  return (
    <section class="compare-picked" aria-label="Selection">
      <div>
        <p class="compare-names">
          <StatusLabel status={row.status} />
          {row.a !== null && <Path name={row.a} />}
          {row.a !== null && row.b !== null && row.a !== row.b && "→"}
          {row.b !== null && row.b !== row.a && <Path name={row.b} />}
          {row.type && <span class="muted">{row.type}</span>}
        </p>
        {row.changes && <p>{row.changes}</p>}
      </div>
      {time.delta_us !== null && (
        <span class="compare-picked-time">
          {formatTime(time.a_us)} → {formatTime(time.b_us)}{" "}
          <span class={toneOf(time.verdict)}>{formatDelta(time.delta_us)}</span>{" "}
          <VerdictLabel verdict={time.verdict} />
        </span>
      )}
      {!inGraphs && (
        <button
          type="button"
          class="button"
          onClick={() => {
            section.value = "graphs";
          }}
        >
          Show in the graphs
        </button>
      )}
      <button
        type="button"
        class="icon-button"
        aria-label="Clear the selection"
        onClick={() => setPick(null)}
      >
        <Icon name="close" />
      </button>
    </section>
  );
}
