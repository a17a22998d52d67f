import { type ComponentChildren, createContext } from "preact";
import { useContext, useMemo } from "preact/hooks";
import type { OpSummary } from "../api/types";
import { formatTime, UNKNOWN } from "../format";
import { opened, selectedOp } from "../state/app";
import { deviceLabel } from "../state/devices";
import { type NamePart, nameParts } from "./nameParts";
import { PhaseMark } from "./Phase";

export const NO_LAYER = "(no layer)";

/** A part of up to this many letters is no wider than what a cut would leave of it. */
const NEVER_CUT = { shared: 2, telling: 5, last: 10 };

const Parts = createContext(new Map<string, NamePart[]>());

/** Each `Path` inside that is one of these names keeps what tells it from the others. */
export function AmongNames({ names, children }: { names: string[]; children: ComponentChildren }) {
  const parts = useMemo(() => nameParts(names), [names.join("\n")]);
  return <Parts.Provider value={parts}>{children}</Parts.Provider>;
}

/** A name with scopes. Where it does not fit, it loses its start, or what others have too. */
export function Path({ name, title = name }: { name: string; title?: string }) {
  const parts = useContext(Parts).get(name);
  if (parts) {
    const scope = name.includes("/") ? " scope" : "";
    return (
      // biome-ignore lint/a11y/useSemanticElements: its label keeps the parts one word.
      <span class="path in-parts" title={title} role="group" aria-label={name}>
        {parts.map(({ text, role }, place) => (
          <span key={place} class={`path ${text.length > NEVER_CUT[role] ? role : "whole"}`}>
            <bdi dir="ltr" class={role === "last" ? undefined : scope}>
              {text}
            </bdi>
          </span>
        ))}
      </span>
    );
  }
  const cut = name.lastIndexOf("/") + 1;
  return (
    <span class="path" title={title}>
      <bdi dir="ltr">
        <span class="scope">{name.slice(0, cut)}</span>
        {name.slice(cut)}
      </bdi>
    </span>
  );
}

/** Follows an op or a type whose time includes that of other types. */
export function FusedWith({ types }: { types?: string | null }) {
  if (!types) return null;
  return (
    <span
      class="fused-with clipped muted"
      title={`Its time includes that of ${types}, fused into it`}
    >
      + {types}
    </span>
  );
}

export function DeviceName({ name }: { name: string | null }) {
  const model = name && opened.value?.device_models[name];
  return (
    <span title={name ?? undefined}>
      {deviceLabel(name)}
      {model && <span class="muted"> {model}</span>}
    </span>
  );
}

/** What stands in for the time of an op that has none. */
export function Untimed({ op: { fate, untimed } }: { op: Pick<OpSummary, "fate" | "untimed"> }) {
  const otherwise = opened.value?.steps.length ? "not timed" : UNKNOWN;
  return (
    <span class="muted" title={untimed ?? undefined}>
      {!fate || fate.startsWith("ran") ? otherwise : fate}
    </span>
  );
}

/** One line that selects an op. `detail` takes the place of its time. */
export function OpLink({
  op,
  suffix = "",
  detail,
}: {
  op: OpSummary;
  suffix?: string;
  detail?: string;
}) {
  return (
    <button
      type="button"
      class="row-button"
      aria-current={selectedOp.value === op.name}
      onClick={() => {
        selectedOp.value = op.name;
      }}
    >
      <span role="img" aria-label={op.phase} title={op.phase}>
        <PhaseMark phase={op.phase} />
      </span>
      <Path name={op.name + suffix} />
      {detail === undefined && <FusedWith types={op.fused_with} />}
      <span class="amount">
        {detail ?? (op.self === null ? <Untimed op={op} /> : formatTime(op.self))}
      </span>
    </button>
  );
}
