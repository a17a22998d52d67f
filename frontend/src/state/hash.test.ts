import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { enterNewPlace, followHash, hashParam, resetHashParams } from "./hash";
import { readChoices, withChoices } from "./lists";
import { formatSort, parseSort } from "./sort";

/** TensorBoard's window, with as much of a history as the page uses. */
const visited = ["http://localhost/#opgraph&p.other.x=a%2Fb&p.opgraph.run=first"];
const host = Object.assign(new EventTarget(), {
  history: {
    pushState: (_: unknown, __: string, url: URL) => visited.push(url.href),
    replaceState: (_: unknown, __: string, url: URL) => visited.splice(-1, 1, url.href),
  },
});
Object.defineProperty(host, "location", { get: () => new URL(visited.at(-1) ?? "") });
Object.assign(globalThis, { parent: host });

const [run, view, search] = [hashParam("run"), hashParam("view"), hashParam("q")];
followHash();

async function written(): Promise<string> {
  await pause(5);
  return new URL(visited.at(-1) ?? "").hash;
}

test("a value is read from the URL, and written beside the entries of others", async () => {
  assert.equal(run.value, "first");
  search.value = "a&b=ü\ud800";
  assert.equal(
    await written(),
    "#opgraph&p.other.x=a%2Fb&p.opgraph.run=first&p.opgraph.q=a%26b%3D%C3%BC%EF%BF%BD",
  );
  resetHashParams((key) => key === "run");
  assert.equal(await written(), "#opgraph&p.other.x=a%2Fb&p.opgraph.run=first");
  assert.equal(visited.length, 1);
});

test("a view or a run is a step in the history, and going back makes none", async () => {
  view.value = "ops";
  await written();
  enterNewPlace();
  run.value = "second";
  await written();
  assert.equal(visited.length, 3);

  for (const expected of [
    ["first", "ops"],
    ["first", ""],
  ]) {
    visited.pop();
    host.dispatchEvent(new Event("popstate"));
    await written();
    assert.deepEqual([run.value, view.value], expected);
  }
  assert.equal(visited.length, 1);
});

test("a later choice overrides an earlier one, and a damaged list is none", () => {
  const text = withChoices(withChoices("", ["a", "b"], true), ["a"], false);
  assert.deepEqual(
    [...readChoices(text)],
    [
      ["a", false],
      ["b", true],
    ],
  );
  assert.equal(readChoices("{oops").size + readChoices("null").size, 0);
});

test("a sort survives the URL", () => {
  for (const text of ["", "self", "-self"]) assert.equal(formatSort(parseSort(text)), text);
});
