import assert from "node:assert/strict";
import { test } from "node:test";
import { childrenOf, comparer, type Layer, openAtFirst, visibleRows } from "./tree";

function layer(name: string, op_count: number, time: number | null = null, is_own = false): Layer {
  const parent = is_own ? name : name.slice(0, Math.max(0, name.lastIndexOf("/")));
  const cost = { op_count, self: time, phases: {} };
  return { name, label: name, parent, is_own, cost, blurred: false, values: { time } };
}

const CHILDREN = childrenOf([
  layer("", 5, 1, true),
  layer("net", 100, 90),
  layer("net", 10, 50, true),
  layer("net/a", 50, null),
  layer("net/a", 48, null, true),
  layer("net/a/cast", 2, null),
  layer("net/b", 40, 40),
]);

const names = (...args: Parameters<typeof visibleRows>) =>
  visibleRows(...args).map(
    ({ layer, level }) => `${level} ${layer.name}${layer.is_own ? "*" : ""}`,
  );

test("own ops follow the layers inside, and do not open themselves", () => {
  assert.deepEqual(
    names(CHILDREN, () => true),
    ["1 net", "2 net/a", "3 net/a/cast", "3 net/a*", "2 net/b", "2 net*", "1 *"],
  );
});

test("the model opens at first, and a layer with a few ops in a scope does not", () => {
  assert.deepEqual([...openAtFirst(CHILDREN)], ["net"]);
});

test("a large model opens, and its blocks only while there is room", () => {
  const blocks = Array.from({ length: 30 }, (_, n) => [
    layer(`net/${n}`, 9),
    layer(`net/${n}/x`, 9),
  ]);
  assert.deepEqual([...openAtFirst(childrenOf([layer("net", 270), ...blocks.flat()]))], ["net"]);
});

test("rows without a value come last in either direction", () => {
  const sorted = (descending: boolean) =>
    names(
      CHILDREN,
      (name) => name === "net",
      comparer(({ values }) => values.time, descending),
    );
  assert.deepEqual(sorted(true), ["1 net", "2 net*", "2 net/b", "2 net/a", "1 *"]);
  assert.deepEqual(sorted(false), ["1 *", "1 net", "2 net/b", "2 net*", "2 net/a"]);
});
