import "./timeline.css";
import { useMemo, useRef } from "preact/hooks";
import { useSnapshotData } from "../../api/hooks";
import { PHASES } from "../../api/types";
import { Icon } from "../../components/Icon";
import { Loaded } from "../../components/Loaded";
import { NoTiming, Notice } from "../../components/Notice";
import { PhaseLegend } from "../../components/Phase";
import { capitalize, formatTime, plural } from "../../format";
import { opened, search, searchParams, selectedOp, step } from "../../state/app";
import type { StepEvents } from "./events";
import { Lanes, ZOOM_STEP } from "./Lanes";
import { PartLabel, STEP_PARTS } from "./parts";
import type { Plot } from "./plot";

export function TimelineView() {
  const snapshot = opened.value;
  const events = useSnapshotData<StepEvents>(snapshot?.has_timeline ? "timeline" : null);
  if (!snapshot?.steps.length) return <NoTiming />;
  if (!snapshot.has_timeline) {
    return (
      <Notice title="No events to draw">
        An export holds each op's sums, not its single runs. Open the logdir that it was made from.
      </Notice>
    );
  }
  return <Loaded remote={events}>{(data) => <Step events={data} />}</Loaded>;
}

function Step({ events }: { events: StepEvents }) {
  const plot = useRef<Plot | null>(null);
  const steps = opened.value?.steps ?? [];
  const found = useSnapshotData<string[]>(
    search.value.trim() ? "timeline_search" : null,
    searchParams.value,
  );
  const matches = useMemo(() => {
    const names = new Set(found.data);
    return found.data ? events.ops.name.map((name) => names.has(name)) : null;
  }, [events, found.data]);
  const hasLaunches = useMemo(
    () => events.lanes.some((lane) => lane.rows.some((row) => row.is_launch.includes(1))),
    [events],
  );
  const turn = (label: string, degrees: number, to: number) => (
    <button
      type="button"
      class="button"
      aria-label={label}
      title={label}
      disabled={!(to in steps)}
      onClick={() => {
        step.value = String(to);
      }}
    >
      <Icon name="chevron" turn={degrees} />
    </button>
  );
  const waitParts = STEP_PARTS.flatMap(
    (part) => events.waits.causes.find((cause) => cause.part === part) ?? [],
  );
  const name = steps[events.step]?.name ?? "";
  const isAbsent = selectedOp.value && !events.ops.name.includes(selectedOp.value);

  return (
    <div class="timeline-view">
      <div class="toolbar">
        <span class="timeline-group">
          {turn("Previous step", 180, events.step - 1)}
          {turn("Next step", 0, events.step + 1)}
          <strong>{/^\d+$/.test(name) ? `Step ${name}` : capitalize(name)}</strong>
          <span class="muted">
            {!step.value && steps.length > 2 && `the median of ${steps.length} · `}
            {plural(events.event_count, "event")} in {formatTime(events.span_ns / 1000)}
          </span>
        </span>
        <span role="status">
          {found.error ?? (matches && `${plural(matches.filter(Boolean).length, "op")} found. `)}
          {isAbsent && "The selected op has no event in this step."}
        </span>
        <span class="timeline-group end">
          <button
            type="button"
            class="button"
            aria-label="Zoom in"
            title="Zoom in (+)"
            onClick={() => plot.current?.zoomBy(ZOOM_STEP)}
          >
            +
          </button>
          <button
            type="button"
            class="button"
            aria-label="Zoom out"
            title="Zoom out (-)"
            onClick={() => plot.current?.zoomBy(1 / ZOOM_STEP)}
          >
            −
          </button>
          <button
            type="button"
            class="button"
            title="Show the whole step (0)"
            onClick={() => plot.current?.showRange(0, Infinity)}
          >
            Fit
          </button>
        </span>
      </div>
      {events.event_count > 0 ? (
        <Lanes events={events} matches={matches} plot={plot} />
      ) : (
        <Notice title="No op ran in this step">Go to another step.</Notice>
      )}
      <div class="status-line muted">
        <PhaseLegend phases={PHASES.filter((phase) => events.ops.phase.includes(phase))} />
        <span class="legend">
          {waitParts.map(({ part, part_label }) => (
            <PartLabel key={part} part={part} label={part_label} />
          ))}
        </span>
        {hasLaunches && <span>Pale and underlined: the host launching an accelerator's op</span>}
        <span>Drag to pan, scroll to zoom, click to select.</span>
      </div>
    </div>
  );
}
