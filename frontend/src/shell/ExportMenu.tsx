import { type Params, routeUrl } from "../api/client";
import { useSnapshotData } from "../api/hooks";
import { Icon } from "../components/Icon";
import { Menu } from "../components/Menu";
import { plural } from "../format";
import { opened, snapshotParams, step } from "../state/app";
import { filterParams } from "../state/opFilter";

export function ExportMenu() {
  const label = (
    <>
      <Icon name="download" />
      Export
    </>
  );
  return <Menu label={label}>{(close) => <Downloads close={close} />}</Menu>;
}

function Downloads({ close }: { close: () => void }) {
  const filtered = useSnapshotData<{ row_count: number }>("ops", {
    ...filterParams.value,
    limit: 0,
  });
  const links = (params: Params, suffix: string) =>
    ["json", "csv"].map((format) => (
      <a
        key={format}
        class="row-button"
        href={routeUrl("export", { ...snapshotParams.value, ...params, format })}
        download=""
        onClick={close}
      >
        {format.toUpperCase() + suffix}
      </a>
    ));

  return (
    <div class="downloads">
      <h2>Whole snapshot</h2>
      <p class="muted">{plural(opened.value?.op_count ?? 0, "op")}</p>
      {links({ step: null }, "")}
      <h2>As filtered in Ops</h2>
      <p class="muted">
        {filtered.error ?? (filtered.data ? plural(filtered.data.row_count, "op") : "…")}
        {step.value && ", one step"}
      </p>
      {!filtered.error && links(filterParams.value, ", filtered")}
    </div>
  );
}
