/** Lists and choices, in the form that they have in the URL. */

export function toggled(list: string[], entry: string): string[] {
  return list.includes(entry) ? list.filter((each) => each !== entry) : [...list, entry];
}

/** From a JSON object that says of a group whether the user opened or closed it. */
export function readChoices(text: string): Map<string, boolean> {
  try {
    return new Map(Object.entries(JSON.parse(text)).map(([id, open]) => [id, Boolean(open)]));
  } catch {
    return new Map();
  }
}

export function withChoices(text: string, ids: string[], open: boolean): string {
  const chosen = [...readChoices(text), ...ids.map((id) => [id, open])];
  return chosen.length ? JSON.stringify(Object.fromEntries(chosen)) : "";
}
