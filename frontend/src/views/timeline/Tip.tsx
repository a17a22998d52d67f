/** What the event under the pointer, or under the keys' cursor, is. */
import { PhaseLabel } from "../../components/Phase";
import { formatTime } from "../../format";
import { formatInstant } from "./axis";
import { endOf, type Item, itemOf, type Spot, type StepEvents, startOf } from "./events";
import { PartLabel } from "./parts";

const WIDTH = 380;
const HEIGHT = 150;

export interface Pointed {
  spot: Spot;
  x: number;
  y: number;
}

const VERBS: Record<Item["kind"], string> = {
  op: "Ran for",
  leftover: "Ran for",
  launch: "Launched in",
  wait: "For",
  span: "For",
};

function kindOf({ kind, phase, part, type }: Item) {
  if (part) return <PartLabel part={part} label={type ?? ""} />;
  if (!phase) return kind === "span" ? "A span of your code" : "Of a step that was not profiled";
  return (
    <>
      <PhaseLabel phase={phase} /> · {type || "type not logged"}
    </>
  );
}

interface Props {
  events: StepEvents;
  pointed: Pointed;
  canvas: HTMLElement;
}

export function Tip({ events, pointed, canvas }: Props) {
  const { row, lane, group } = pointed.spot.track;
  const { index } = pointed.spot;
  const item = itemOf(events, pointed.spot);
  const [start, end] = [startOf(row, index), endOf(row, index)];
  const corner = canvas.getBoundingClientRect();
  const [x, y] = [corner.left + pointed.x, corner.top + pointed.y];
  const style = {
    maxWidth: `${WIDTH}px`,
    ...(x + WIDTH + 20 < innerWidth
      ? { left: `${x + 12}px` }
      : { right: `${innerWidth - x + 12}px` }),
    ...(y + HEIGHT < innerHeight
      ? { top: `${y + 16}px` }
      : { bottom: `${innerHeight - y + 16}px` }),
  };
  const otherStep = group.other_steps[row.step[index] as number];
  const notes = [
    [group.name, lane.name].filter(Boolean).join(", "),
    otherStep && `for ${otherStep}`,
    row.is_critical?.[index] && "on the critical path",
  ];
  return (
    <div class="timeline-tip" style={style}>
      <strong>{item.name}</strong>
      {item.kernel && <code>{item.kernel}</code>}
      <div>{kindOf(item)}</div>
      <div>
        {VERBS[item.kind]} {formatTime((end - start) / 1000)}, from{" "}
        {formatInstant(start, Math.max(1, Math.min(end - start, Math.abs(start) / 100 || 1000)))}
      </div>
      <div class="muted">{notes.filter(Boolean).join(" · ")}</div>
    </div>
  );
}
