import type { ComponentChildren } from "preact";
import { formatValue } from "../../api/measures";
import { Icon } from "../../components/Icon";
import { plural } from "../../format";
import { allFindings, view } from "../../state/app";
import { showOps } from "../../state/opFilter";
import type { KeyFigure } from "./types";

interface TileProps extends Pick<KeyFigure, "label" | "detail" | "help"> {
  children: ComponentChildren;
  onClick: () => void;
}

function Tile({ label, detail, help, children, onClick }: TileProps) {
  return (
    <button type="button" class="card figure" title={help} onClick={onClick}>
      <span class="muted">{label}</span>
      <strong>{children}</strong>
      <small class="muted">{detail}</small>
    </button>
  );
}

function show(id: string): void {
  if (id === "ops") showOps({});
  else view.value = id;
}

export function Figures({ figures }: { figures: KeyFigure[] }) {
  const findings = allFindings.value;
  const warnings = findings.filter((finding) => finding.severity === "warning").length;
  return (
    <div class="figures">
      {figures.map((figure) => (
        <Tile key={figure.label} {...figure} onClick={() => show(figure.view)}>
          {formatValue(figure.unit, figure.value)}
        </Tile>
      ))}
      <Tile
        label="Findings"
        detail={warnings > 0 ? plural(warnings, "warning") : "no warnings"}
        help="What you should know about the model or the log."
        onClick={() => document.querySelector(".findings-card")?.scrollIntoView()}
      >
        {findings.length} {warnings > 0 && <Icon name="warning" />}
      </Tile>
    </div>
  );
}
