import assert from "node:assert/strict";
import { test } from "node:test";
import { nameParts } from "./nameParts";

const telling = (names: string[]) =>
  names.map((name) =>
    (nameParts(names).get(name) ?? [])
      .filter(({ role }) => role === "telling")
      .map(({ text }) => text)
      .join("|"),
  );

test("the scopes that differ are the telling ones", () => {
  const names = ["net/0/attn/q/linear/mm", "net/1/attn/q/linear/mm", "net/1/attn/k/linear/mm"];
  assert.deepEqual(telling(names), ["0/|q/", "1/|q/", "k/"]);
  assert.deepEqual(telling(["conv2_block1_bn", "conv3_block1_bn"]), ["conv2_", "conv3_"]);
  assert.deepEqual(telling(["tape/net/Mul", "net/Mul", "net/Add"]), ["tape/", "", ""]);
});

test("the parts make up the name, and no two names keep the same", () => {
  let state = 1;
  const word = () => {
    state = (state * 48271) % 2147483647;
    return "abc"[state % 3];
  };
  const names = [...new Set(Array.from({ length: 200 }, () => [1, 2, 3, 4].map(word).join("/")))];
  const parts = nameParts(names);
  const kept = names.map((name) => {
    const own = parts.get(name) ?? [];
    assert.equal(own.map(({ text }) => text).join(""), name);
    return own.map(({ text, role }) => (role === "shared" ? "…" : text)).join("");
  });
  assert.equal(new Set(kept).size, names.length);
});
