/** What is compared and what is picked in it, kept in the URL. */
import { batch, signal } from "@preact/signals";
import { run as topRun, snapshot as topSnapshot } from "../../state/app";
import { hashParam } from "../../state/hash";
import type { Target } from "../graph/types";
import type { Row, Runs, SideName } from "./types";

export interface Side {
  run: string;
  /** Empty for the run's default. */
  snapshot: string;
}
export type Sides = Record<SideName, Side>;

export const SIDES = ["a", "b"] as const;

const storedSide = (name: SideName) => ({
  run: hashParam(`compare.${name}`),
  snapshot: hashParam(`compare.${name}_snapshot`),
  open: hashParam(`compare.${name}_open`),
  position: hashParam(`compare.${name}_at`),
});

export const stored = { a: storedSide("a"), b: storedSide("b") };
export const section = hashParam("compare.show");
export const sort = hashParam("compare.sort");
export const changesOnly = hashParam("compare.changes");
export const scope = hashParam("compare.scope");
export const plumbing = hashParam("compare.plumbing");
export const perExample = hashParam("compare.per_example");
/** Some run in All runs has another batch than A. */
export const hasOtherBatch = signal(false);
const more = hashParam("compare.more");
/** The snapshot of each of those runs, in the same order. */
const moreSnapshots = hashParam("compare.more_snapshots");
/** Such as "b:op:net/dense/MatMul". */
const picked = hashParam("compare.pick");

function sharedStart(one: string, other: string): number {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

/** A starts as the snapshot of the top pickers, and B as the run whose name is most like it. */
export function currentSides(known?: Runs): Sides {
  const a = stored.a.run.value
    ? { run: stored.a.run.value, snapshot: stored.a.snapshot.value }
    : { run: topRun.value || (known?.default ?? ""), snapshot: topSnapshot.value };
  const [nearest] = (known?.runs ?? [])
    .flatMap(({ name, problem }) => (problem || name === a.run ? [] : [name]))
    .sort((x, y) => sharedStart(y, a.run) - sharedStart(x, a.run));
  const b = { run: stored.b.run.value || (nearest ?? a.run), snapshot: stored.b.snapshot.value };
  return { a, b };
}

export function setSides(sides: Sides): void {
  batch(() => {
    for (const name of SIDES) {
      stored[name].run.value = sides[name].run;
      stored[name].snapshot.value = sides[name].snapshot;
      stored[name].open.value = stored[name].position.value = "";
    }
    picked.value = "";
  });
}

/** A link must show the same snapshots later, whatever has been logged since. */
export function pin(name: SideName, { run, snapshot }: Side): void {
  batch(() => {
    stored[name].run.value = run;
    stored[name].snapshot.value = snapshot;
  });
}

export function sideParams({ a, b }: Sides) {
  const sides = { a_run: a.run, a_snapshot: a.snapshot, b_run: b.run, b_snapshot: b.snapshot };
  return { ...sides, per_example: perExample.value === "1" };
}

function parseList(text: string): string[] {
  try {
    return [JSON.parse(text || "[]")].flat().map(String);
  } catch {
    return [];
  }
}

export function moreSides(): Side[] {
  const snapshots = parseList(moreSnapshots.value);
  return parseList(more.value).map((run, place) => ({ run, snapshot: snapshots[place] ?? "" }));
}

export function setMoreSides(sides: Side[]): void {
  const text = (key: keyof Side) =>
    sides.some((side) => side[key]) ? JSON.stringify(sides.map((side) => side[key])) : "";
  batch(() => {
    more.value = text("run");
    moreSnapshots.value = text("snapshot");
  });
}

export interface Pick {
  side: SideName;
  kind: keyof Target;
  name: string;
}

export function currentPick(): Pick | null {
  const [, side, kind, name] = /^([ab]):(op|layer):(.+)$/s.exec(picked.value) ?? [];
  return name ? ({ side, kind, name } as Pick) : null;
}

export function setPick(pick: Pick | null): void {
  picked.value = pick ? `${pick.side}:${pick.kind}:${pick.name}` : "";
}

export function pickOf(row: Row, kind: Pick["kind"]): Pick {
  return row.b === null ? { side: "a", kind, name: row.a ?? "" } : { side: "b", kind, name: row.b };
}
