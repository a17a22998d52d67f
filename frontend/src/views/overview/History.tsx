/** Every step of the run: its time, with the profiled steps marked, and the memory in use. */
import "../../components/chart.css";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Card } from "../../components/Card";
import { roundUp } from "../../components/StepChart";
import { formatBytes, formatCount, formatTime } from "../../format";
import { roundUpBytes } from "../memory/curve";
import { bands, pointAt, spikes, stairs, timeScale } from "./historyPaths";
import type { RunHistory } from "./types";

const plain = (text: string) => text.replace(/\.0+ |(\.\d)0 /, "$1 ");

export function History({ history }: { history: RunHistory }) {
  const [hovered, setHovered] = useState<number | null>(null);
  const { step, step_us, slowest_us, pause_us, memory_bytes, is_profiled } = history;
  const longest = slowest_us.map((us, point) => us + (pause_us[point] ?? 0));
  const timeTop = roundUp(timeScale(longest, is_profiled));
  const memoryTop = roundUpBytes(Math.max(...memory_bytes.map((size) => size ?? 0), 1));
  const unprofiled = <T,>(values: T[]) => values.map((each, at) => (is_profiled[at] ? null : each));
  const shared = { history, hovered, setHovered };
  const legend = (
    <span class="legend">
      <span class="profiled-key">Warm-up and profiled steps</span>
    </span>
  );
  return (
    <div class="card-row history">
      <Card title="Step time over the whole run" note={legend}>
        <Plot {...shared} label="The time of each step" scale={timeTop} format={formatTime}>
          <path class="spike" d={spikes(step, unprofiled(step_us), unprofiled(longest), timeTop)} />
          <path class="line" d={stairs(step, unprofiled(step_us), timeTop)} />
        </Plot>
      </Card>
      <Card title={`Memory of the ${history.is_on_accelerator ? "accelerator" : "process"}`}>
        <Plot {...shared} label="The memory after each step" scale={memoryTop} format={formatBytes}>
          <path class="line" d={stairs(step, memory_bytes, memoryTop)} />
        </Plot>
      </Card>
    </div>
  );
}

interface PlotProps {
  history: RunHistory;
  label: string;
  scale: number;
  format: (value: number) => string;
  hovered: number | null;
  setHovered: (point: number | null) => void;
  children: ComponentChildren;
}

function Plot({ history, label, scale, format, hovered, setHovered, children }: PlotProps) {
  const [isPointed, setPointed] = useState(false);
  const first = history.step[0] ?? 0;
  const count = (history.step.at(-1) ?? 1) - first;
  const middle = (point: number) =>
    ((history.step[point] ?? 0) + (history.step[point + 1] ?? 0)) / 2;

  function onPointerMove(event: PointerEvent) {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    setHovered(pointAt(history.step, first + ((event.clientX - box.left) / box.width) * count));
    setPointed(true);
  }

  return (
    <div class="step-chart">
      <div class="scale">
        {[scale, scale / 2, 0].map((value) => (
          <span key={value}>{value ? plain(format(value)) : "0"}</span>
        ))}
      </div>
      <div class="plot">
        <svg
          role="img"
          aria-label={label}
          viewBox={`${first} 0 ${count} 100`}
          preserveAspectRatio="none"
          onPointerMove={onPointerMove}
          onPointerLeave={() => {
            setHovered(null);
            setPointed(false);
          }}
        >
          <path class="profiled" d={bands(history.step, history.is_profiled)} />
          <path class="rule" d={[0, 50, 100].map((at) => `M${first} ${at}h${count}`).join("")} />
          {children}
          {hovered !== null && <path class="cursor" d={`M${middle(hovered)} 0V100`} />}
        </svg>
        {hovered !== null && isPointed && (
          <Readout history={history} point={hovered} isLeft={middle(hovered) > first + count / 2} />
        )}
      </div>
      <div class="steps">
        <span>step {formatCount(first)}</span>
        <span>step {formatCount(first + count - 1)}</span>
      </div>
    </div>
  );
}

function Readout(props: { history: RunHistory; point: number; isLeft: boolean }) {
  const { history, point, isLeft } = props;
  const from = history.step[point] ?? 0;
  const to = (history.step[point + 1] ?? 1) - 1;
  const rows = [
    to > from
      ? ["Steps", `${formatCount(from)} to ${formatCount(to)}`]
      : ["Step", formatCount(from)],
    [history.is_profiled[point] ? "Time, not counted" : "Time", formatTime(history.step_us[point])],
    to > from && ["Slowest", formatTime(history.slowest_us[point])],
    !!history.pause_us[point] && ["Between steps", formatTime(history.pause_us[point])],
    ["Memory", formatBytes(history.memory_bytes[point])],
  ].filter((row) => row !== false);
  return (
    <dl class={`readout ${isLeft ? "left" : "right"}`}>
      {rows.flatMap(([name, value]) => [
        <dt key={name}>{name}</dt>,
        <dd key={`${name} value`}>{value}</dd>,
      ])}
    </dl>
  );
}
