import { opened, view } from "../state/app";
import { type View, viewsOf } from "../views/registry";

export const VIEW_PANEL_ID = "view";
export const tabId = (each: View) => `tab-${each.id}`;

export function Tabs({ current }: { current: View }) {
  const views = viewsOf(opened.value);
  function onKeyDown(event: KeyboardEvent) {
    const at = views.indexOf(current);
    const places: Record<string, number> = {
      ArrowLeft: at - 1,
      ArrowRight: at + 1,
      Home: 0,
      End: -1,
    };
    const place = places[event.key];
    const next = place === undefined || event.altKey ? undefined : views.at(place % views.length);
    if (!next) return;
    event.preventDefault();
    view.value = next.id;
    document.getElementById(tabId(next))?.focus();
  }

  return (
    <div class="tabs" role="tablist" aria-label="Views" onKeyDown={onKeyDown}>
      {views.map((each) => (
        <button
          key={each.id}
          type="button"
          role="tab"
          id={tabId(each)}
          aria-selected={each === current}
          aria-controls={VIEW_PANEL_ID}
          tabIndex={each === current ? 0 : -1}
          onClick={() => {
            view.value = each.id;
          }}
        >
          {each.label}
        </button>
      ))}
    </div>
  );
}
