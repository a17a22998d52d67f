/** The SVG of the things in a scene. Text is only ever a text node, so names stay text. */
import { Component, type ComponentChildren } from "preact";
import {
  BOX_HEIGHT,
  CHEVRON_WIDTH,
  LABEL_HEIGHT,
  type PlacedBox,
  type PlacedEdge,
  type PlacedPort,
  TEXT_INSET,
} from "./scene";
import { description, edgeDescription, SMALL_FONT, shorten, textWidth } from "./text";
import type { Paint } from "./types";

/** The strongest tint on which text keeps its contrast in both themes. */
const MAX_TINT = 0.42;

/** Draws its children again only if one of `on` changed: a scene can have thousands of shapes. */
export class Steady extends Component<{ on: unknown[]; children: () => ComponentChildren }> {
  shouldComponentUpdate({ on }: { on: unknown[] }) {
    return on.some((value, index) => value !== this.props.on[index]);
  }
  render() {
    return this.props.children();
  }
}

const shade = (level: number) => (level === 0 ? "" : level % 2 ? "odd" : "even");

export function Frame({ placed, marks }: { placed: PlacedBox; marks: string }) {
  const { x, y, width, height, level, box } = placed;

  return (
    <rect
      class={`frame ${shade(level)} ${box.kind} ${marks}`}
      {...{ x, y, width, height }}
      rx={8}
    />
  );
}

interface BoxProps {
  placed: PlacedBox;
  id: string;
  index: number;
  paint: Paint | null;
  /** Class names: selected, holds-selected, feeds, follows, apart, hit, current-hit, holds-hit, active. */
  marks: string;
}

export function BoxShape({ placed, id, index, paint, marks }: BoxProps) {
  const { box, face, open, width } = placed;
  const isGroup = box.opens.length > 0;
  const left = (width - face.width) / 2 + TEXT_INSET;
  const shape = { width, height: BOX_HEIGHT, rx: box.kind === "op" ? 3 : 8 };
  const top = face.detail ? 0 : 8;
  const classes = marks.split(" ");

  const relation = ["feeds", "follows"].filter((mark) => classes.includes(mark));
  // The title is both the tooltip and the accessible name.
  const facts = new Set(
    [...description(box), paint?.tag ?? [], relation.map((mark) => `${mark} the selection`)].flat(),
  );
  return (
    <g
      id={id}
      role="treeitem"
      aria-level={placed.level}
      aria-expanded={isGroup ? open : undefined}
      aria-selected={classes.includes("selected")}
      aria-current={classes.includes("current-hit") || undefined}
      class={`box ${box.kind} ${open ? "open" : "closed"} ${box.fate ?? ""} ${marks}`}
      transform={`translate(${placed.x},${placed.y})`}
      data-box={index}
    >
      <title>{[...facts].join("\n")}</title>
      {classes.some((mark) => mark.endsWith("hit") || mark === "active") && (
        <rect
          class="halo"
          x={-4}
          y={-4}
          width={width + 8}
          height={BOX_HEIGHT + 8}
          rx={shape.rx + 3}
        />
      )}
      <rect class="body" {...shape} />
      {paint && !open && (
        <rect
          {...shape}
          style={{ fill: paint.color, fillOpacity: MAX_TINT * (paint.strength ?? 0.6) }}
        />
      )}
      {open ? (
        <path class="rule" d={`M0,${BOX_HEIGHT}h${width}`} />
      ) : (
        <rect class="outline" {...shape} />
      )}
      {isGroup && (
        <path
          class="chevron"
          transform={`translate(0,${top})`}
          d={open ? `M${left},11.5l4,4l4,-4` : `M${left + 2},9.5l4,4l-4,4`}
        />
      )}
      <text class="title" x={left + (isGroup ? CHEVRON_WIDTH : 0)} y={top + 18}>
        {face.title}
      </text>
      {paint?.tag && (
        <text class="tag" x={width - left} y={top + 18}>
          {shorten(paint.tag, SMALL_FONT, face.tagRoom)}
        </text>
      )}
      <text class="detail" x={left} y={34}>
        {face.detail}
      </text>
    </g>
  );
}

export function PortShape({ placed, index }: { placed: PlacedPort; index: number }) {
  const { x, y, width, height, port } = placed;
  const more = port.numbers.length > port.labels.length ? ["…"] : [];
  return (
    <g class="port" data-port={index}>
      <title>{[...port.labels, ...more].join("\n")}</title>
      <rect {...{ x, y, width, height }} rx={height / 2} />
      <text x={x + width / 2} y={y + 14}>
        {placed.label}
      </text>
    </g>
  );
}

export function EdgeShape({ placed, marks }: { placed: PlacedEdge; marks: string }) {
  const { edge, route, origin, label } = placed;
  const kind = edge.tensor_count === 0 ? "control" : route.label ? "" : "loose";
  const width = textWidth(label, SMALL_FONT) + 4;
  return (
    <g
      class={`edge ${kind} ${shade(placed.level)} ${marks}`}
      transform={`translate(${origin.x},${origin.y})`}
    >
      <title>{edgeDescription(edge)}</title>
      <path class="line" d={route.line} />
      <path class="head" d={route.head} />
      {label && route.label && (
        <g transform={`translate(${route.label.x},${route.label.y})`}>
          <rect x={-width / 2} y={-LABEL_HEIGHT / 2} width={width} height={LABEL_HEIGHT} rx={3} />
          <text y={4}>{label}</text>
        </g>
      )}
    </g>
  );
}
