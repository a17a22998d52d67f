import type { Finding } from "../api/types";
import { plural } from "../format";
import { Icon } from "./Icon";
import { Fix } from "./Notice";

interface Props {
  findings: Finding[];
  /** Gets the index of the finding whose ops are asked for. */
  onShowOps?: (index: number) => void;
}

export function Findings({ findings, onShowOps }: Props) {
  const warningsFirst = [...findings.entries()].sort(
    ([, a], [, b]) => Number(a.severity === "info") - Number(b.severity === "info"),
  );
  return (
    <ul class="findings">
      {warningsFirst.map(([index, finding]) => (
        <li key={index}>
          <span role="img" aria-label={finding.severity}>
            <Icon name={finding.severity} />
          </span>
          <div>
            <p>
              {finding.message}{" "}
              {onShowOps && finding.op_count > 0 && (
                <button type="button" class="link" onClick={() => onShowOps(index)}>
                  Show {plural(finding.op_count, "op")}
                </button>
              )}
            </p>
            {finding.fix && (
              <div class="fix">
                <Fix text={finding.fix} />
              </div>
            )}
          </div>
        </li>
      ))}
    </ul>
  );
}
