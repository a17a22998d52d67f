import { useState } from "preact/hooks";
import { fetchJson, routeUrl } from "../../api/client";
import { useData } from "../../api/hooks";
import type { Listing } from "../../api/types";
import { download } from "../../components/download";
import { Icon } from "../../components/Icon";
import { Failure } from "../../components/Loaded";
import { link } from "../../components/link";
import { Menu } from "../../components/Menu";
import { Select } from "../../components/Select";
import { reloads } from "../../state/app";
import { Flag } from "./Flag";
import {
  hasOtherBatch,
  moreSides,
  perExample,
  SIDES,
  type Side,
  type Sides,
  section,
  setMoreSides,
  setSides,
  sideParams,
} from "./state";
import type { Overview, Runs, SideName } from "./types";

interface Props {
  known: Runs;
  sides: Sides;
}

export function Toolbar({ known, sides, overview }: Props & { overview?: Overview }) {
  const counts = new Set(SIDES.map((name) => overview?.[name].examples_per_step));
  const canDivide =
    overview?.per_example || hasOtherBatch.value || (counts.size > 1 && !counts.has(null));
  return (
    <div class="toolbar compare-toolbar">
      <SidePicker name="a" known={known} sides={sides} />
      <button type="button" class="button" onClick={() => setSides({ a: sides.b, b: sides.a })}>
        <span aria-hidden="true">⇄</span> Swap
      </button>
      <SidePicker name="b" known={known} sides={sides} />
      {canDivide && (
        <Flag
          label="Per example"
          help="Divide every time by the examples in a step"
          flag={perExample}
        />
      )}
      <span class="compare-actions">
        <MoreRuns known={known} sides={sides} />
        <Downloads sides={sides} />
      </span>
    </div>
  );
}

function SidePicker({ name, known, sides }: Props & { name: SideName }) {
  const { run, snapshot } = sides[name];
  const { data } = useData<Listing>("snapshots", { run }, reloads.value);
  const listing = data?.run === run ? data : undefined;
  const snapshots = (listing?.snapshots ?? []).filter((info) => !info.trivial);
  const letter = name.toUpperCase();
  const other = sides[name === "a" ? "b" : "a"];
  const newer = run !== other.run && snapshot && listing?.default !== snapshot && listing?.default;
  const choose = (side: Side) => setSides({ ...sides, [name]: side });
  // With one run on both sides, the server starts with its older snapshot against its newer.
  const chooseRun = (side: Side) =>
    side.run === other.run ? setSides({ a: side, b: side }) : choose(side);
  return (
    <>
      <Select
        label={`Run ${letter}`}
        value={run}
        options={known.runs.map((each) => ({
          value: each.name,
          label: each.problem ? `${each.name} (nothing to compare)` : each.name,
        }))}
        onChange={(chosen) => chooseRun({ run: chosen, snapshot: "" })}
      />
      {snapshots.length > 1 && (
        <Select
          label={`Snapshot ${letter}`}
          value={snapshot || (listing?.default ?? "")}
          options={snapshots.map((info) => ({ value: info.name, label: info.label }))}
          onChange={(chosen) => choose({ run, snapshot: chosen })}
        />
      )}
      {newer && link(`Use the newest for ${letter}`, () => choose({ run, snapshot: newer }))}
    </>
  );
}

function MoreRuns({ known, sides }: Props) {
  const more = moreSides();
  const chosen = more.map(({ run }) => run);
  const problems = new Map(known.runs.map(({ name, problem }) => [name, problem]));
  const others = [...new Set([...problems.keys(), ...chosen])].filter(
    (run) => run !== sides.a.run && run !== sides.b.run,
  );
  if (others.length === 0) return null;
  const count = others.filter((run) => chosen.includes(run)).length;
  const isFull = count >= known.max_more;
  function toggle(run: string) {
    const kept = more.filter((each) => each.run !== run && others.includes(each.run));
    setMoreSides(chosen.includes(run) ? kept : [...kept, { run, snapshot: "" }]);
    section.value = "runs";
  }
  return (
    <Menu label={count ? `More runs (${count})` : "More runs"}>
      {() => (
        <>
          {isFull && <p class="muted compare-limit">At most {known.max_more} more runs fit.</p>}
          {others.map((run) => (
            <label key={run} class="check row-button" title={problems.get(run) ?? undefined}>
              <input
                type="checkbox"
                checked={chosen.includes(run)}
                disabled={isFull && !chosen.includes(run)}
                onChange={() => toggle(run)}
              />
              {run}
              {problems.get(run) && <span class="muted">(nothing to compare)</span>}
            </label>
          ))}
        </>
      )}
    </Menu>
  );
}

function Downloads({ sides }: { sides: Sides }) {
  const [failure, setFailure] = useState("");

  async function save(format: string, close: () => void) {
    setFailure("");
    try {
      const route = routeUrl("compare_download", { ...sideParams(sides), format });
      const { name, text } = await fetchJson<{ name: string; text: string }>(route);
      download(text, name);
      close();
    } catch (error) {
      setFailure((error as Error).message);
    }
  }

  const label = (
    <>
      <Icon name="download" />
      Download comparison
    </>
  );
  return (
    <Menu label={label}>
      {(close) => (
        <div class="downloads">
          <h2>A against B</h2>
          <p class="muted">Every row of every table</p>
          {["json", "csv"].map((format) => (
            <button
              key={format}
              type="button"
              class="row-button"
              onClick={() => save(format, close)}
            >
              {format.toUpperCase()}
            </button>
          ))}
          {failure && <Failure message={failure} />}
        </div>
      )}
    </Menu>
  );
}
