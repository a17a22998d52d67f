import "./timeline.css";
import type { ComponentChildren } from "preact";
import { useMemo, useRef } from "preact/hooks";
import { useSnapshotData } from "../../api/hooks";
import { PHASES } from "../../api/types";
import { Icon } from "../../components/Icon";
import { Loaded } from "../../components/Loaded";
import { link } from "../../components/link";
import { NoTiming } from "../../components/Notice";
import { PhaseLegend } from "../../components/Phase";
import { formatTime, plural } from "../../format";
import { opened, search, searchParams, selectedOp, step } from "../../state/app";
import { hashParam } from "../../state/hash";
import { isOp, type StepEvents } from "./events";
import { Lanes, ZOOM_STEP } from "./Lanes";
import { PartLabel, STEP_PARTS } from "./parts";
import type { Plot } from "./plot";
import { RankChoice } from "./RankChoice";
import { showOnTimeline, timelineRanks } from "./state";

const showsCriticalPath = hashParam("timeline.critical");
/** A step that was launched less than this share of it ahead gets no button for that. */
const FAR_AHEAD = 0.05;

export function TimelineView() {
  const snapshot = opened.value;
  const remote = useSnapshotData<StepEvents>(snapshot?.has_timeline ? "timeline" : null, {
    ranks: timelineRanks.value || null,
    critical: (!!showsCriticalPath.value && !snapshot?.why_no_replay) || null,
  });
  if (!snapshot?.has_timeline) return <NoTiming />;
  return (
    <>
      <Loaded remote={remote}>{(data) => <Step events={data} busy={remote.loading} />}</Loaded>
      {remote.error !== undefined && timelineRanks.value && (
        <p class="timeline-note">{link("Show the default ranks", () => showOnTimeline([]))}</p>
      )}
    </>
  );
}

function goToStep(index: number): void {
  step.value = String(index);
}

function button(label: string, content: ComponentChildren, onClick: () => void, isOff = false) {
  return (
    <button
      type="button"
      class="button"
      aria-label={label}
      title={label}
      disabled={isOff}
      onClick={onClick}
    >
      {content}
    </button>
  );
}

function Step({ events, busy }: { events: StepEvents; busy: boolean }) {
  const plot = useRef<Plot | null>(null);
  const { steps = [], why_no_replay } = opened.value ?? {};
  const { items, wall_ns, first_ns } = events;
  const found = useSnapshotData<string[]>(
    search.value.trim() ? "timeline_search" : null,
    searchParams.value,
  );
  const ops = useMemo(() => new Set(items.filter(isOp).map(({ name }) => name)), [events]);
  const matches = useMemo(() => {
    const names = new Set(found.data);
    return found.data ? items.map((item) => isOp(item) && names.has(item.name)) : null;
  }, [events, found.data]);
  const turn = (label: string, degrees: number, to: number) =>
    button(label, <Icon name="chevron" turn={degrees} />, () => goToStep(to), !(to in steps));

  return (
    <div class="timeline-view" aria-busy={busy}>
      <div class="toolbar">
        <span class="timeline-group">
          {turn("Previous step", 180, events.step - 1)}
          {turn("Next step", 0, events.step + 1)}
          <strong>{events.title}</strong>
          <span class="muted">
            {!step.value && steps.length > 2 && "a typical one · "}
            {plural(events.event_count, "event")} in {formatTime(wall_ns / 1000)}
          </span>
        </span>
        {events.ranks.length > 0 && <RankChoice shown={events.ranks} />}
        <label class="check" title={why_no_replay ?? "Fade the ops that do not set the step time"}>
          <input
            type="checkbox"
            checked={!!showsCriticalPath.value && !why_no_replay}
            disabled={!!why_no_replay}
            onChange={({ currentTarget }) => {
              showsCriticalPath.value = currentTarget.checked ? "1" : "";
            }}
          />
          Critical path
        </label>
        <span role="status">
          {found.error ??
            (found.data &&
              `${plural(found.data.filter((op) => ops.has(op)).length, "op")} found. `)}
          {selectedOp.value &&
            !ops.has(selectedOp.value) &&
            "The selected op has no event in this step."}
        </span>
        <span class="timeline-group end">
          {-first_ns > FAR_AHEAD * wall_ns && (
            <button
              type="button"
              class="button"
              title={`The host began this step ${formatTime(-first_ns / 1000)} before its device did`}
              onClick={() => plot.current?.showRange(first_ns, Infinity)}
            >
              From its first launch
            </button>
          )}
          {button("Zoom in", "+", () => plot.current?.zoomBy(ZOOM_STEP))}
          {button("Zoom out", "−", () => plot.current?.zoomBy(1 / ZOOM_STEP))}
          {button("Fit", "Fit", () => plot.current?.showStep())}
        </span>
      </div>
      <CriticalPathNote events={events} />
      <Lanes events={events} matches={matches} plot={plot} />
      <Legend events={events} />
    </div>
  );
}

function CriticalPathNote({ events }: { events: StepEvents }) {
  if (!events.replayed_steps) return null;
  const [first, last] = events.replayed_steps;
  if (first === undefined || last === undefined) {
    return <p class="timeline-note">No op is on the critical path: the host sets the pace.</p>;
  }
  if (events.step < first || events.step > last) {
    const nearest = Math.max(first, Math.min(last, events.step));
    return (
      <p class="timeline-note">
        No op of this step is marked. The critical path is followed back from the last whole step,
        and only through the last steps of a long profile.{" "}
        {link("Go to a step with marks", () => goToStep(nearest))}
      </p>
    );
  }
  return (
    <p class="timeline-note">
      Faded ops do not set the step time. Between the others, the top lane says what does.
      {events.ranks.length > 0 &&
        " Each rank has its own path here, on which a collective includes waiting for other ranks."}
    </p>
  );
}

function Legend({ events: { items } }: { events: StepEvents }) {
  return useMemo(() => {
    const has = (kind: string) => items.some((item) => item.kind === kind);
    const waits = STEP_PARTS.flatMap((part) => items.find((item) => item.part === part) ?? []);
    const key = (kind: string, label: string) =>
      has(kind) && (
        <span class="phase-label">
          <span class={`part-mark ${kind}`} />
          {label}
        </span>
      );
    return (
      <div class="status-line muted">
        <span class="legend">
          <PhaseLegend
            phases={PHASES.filter((each) => items.some(({ phase }) => phase === each))}
          />
          {key("launch", "Launch on the host")}
          {key("leftover", "Kernel of a step that was not profiled")}
        </span>
        <span class="legend">
          {waits.map(({ part = "host", type = "" }) => (
            <PartLabel key={part} part={part} label={type} />
          ))}
        </span>
        <span class="clipped timeline-hint">Drag to pan, scroll to zoom, click to select.</span>
      </div>
    );
  }, [items]);
}
