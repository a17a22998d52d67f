import assert from "node:assert/strict";
import { test } from "node:test";
import type { GroupRequest, Point } from "./protocol";
import { rank } from "./ranks";

const BOX = { width: 100, height: 40 };

function request(count: number, pairs: number[][]): GroupRequest {
  const label = { width: 10, height: 10 };
  return {
    nodes: Array.from({ length: count }, () => BOX),
    edges: pairs.map(([source = 0, target = 0]) => ({ source, target, label })),
  };
}

function randomPairs(count: number, seed: number): number[][] {
  let state = seed;
  const below = (limit: number) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const pairs = Array.from({ length: count - 1 }, (_, index) =>
    [...new Set([below(index + 1), below(index + 1)])].map((source) => [source, index + 1]),
  );
  return pairs.flat();
}

const covers = (corner: Point, { x, y }: Point) =>
  x > corner.x + 1 &&
  x < corner.x + BOX.width - 1 &&
  y > corner.y + 1 &&
  y < corner.y + BOX.height - 1;

test("edges run down, and nothing lies on a box", () => {
  for (let seed = 1; seed <= 20; seed++) {
    const pairs = randomPairs(12, seed);
    const ranked = rank(request(12, pairs));
    const corners = ranked.nodes as Point[];
    for (const [source = 0, target = 0] of pairs) {
      assert.ok((corners[source] as Point).y + BOX.height < (corners[target] as Point).y);
    }
    for (const [index, { x, y }] of corners.entries()) {
      assert.ok(x >= 0 && x + BOX.width <= ranked.width && y + BOX.height <= ranked.height);
      for (const other of corners.slice(0, index)) {
        assert.ok(Math.abs(other.x - x) >= BOX.width || Math.abs(other.y - y) >= BOX.height);
      }
    }
    for (const point of ranked.courses.flatMap((course) => course.waypoints)) {
      assert.ok(!corners.some((corner) => covers(corner, point)), `seed ${seed}`);
    }
  }
});

test("branches keep their order from left to right", () => {
  const [, ...branches] = rank(
    request(4, [
      [0, 1],
      [0, 2],
      [0, 3],
    ]),
  ).nodes as Point[];
  assert.deepEqual(
    branches,
    branches.toSorted((a, b) => a.x - b.x),
  );
});

test("a box without edges is left to be placed elsewhere", () => {
  const { nodes } = rank(request(3, [[0, 2]]));
  assert.deepEqual(nodes.map(Boolean), [true, false, true]);
});

test("in a dense group only the longest edges go without a label", () => {
  const pairs = Array.from({ length: 24 }, (_, to) =>
    Array.from({ length: to }, (_, from) => [from, to]),
  ).flat();
  const { courses } = rank(request(24, pairs));
  const spans = (labelled: boolean) =>
    pairs.flatMap(([from = 0, to = 0], at) => (!!courses[at]?.label === labelled ? to - from : []));
  assert.ok(spans(false).length > 0);
  assert.ok(Math.max(...spans(true)) <= Math.min(...spans(false)));
});

test("a cycle opens at its first box, even where an earlier one feeds its last", () => {
  const pairs = [
    [0, 2],
    [1, 2],
    [2, 1],
  ];
  const { nodes, courses } = rank(request(3, pairs));
  const [, loss, model] = nodes as [Point, Point, Point];
  assert.ok(loss.y < model.y);
  const back = courses[2]?.waypoints.map(({ y }) => y) ?? [];
  assert.deepEqual(
    back,
    back.toSorted((a, b) => b - a),
  );
});
