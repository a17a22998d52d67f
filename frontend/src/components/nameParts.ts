/** Splits long names so that, in a narrow column, each keeps what tells it from the others. */

export interface NamePart {
  text: string;
  /** What gives way first is "shared". "telling" gives way last. */
  role: "shared" | "last" | "telling";
}

const wordsOf = (name: string) => name.split(name.includes("/") ? /(?<=\/)/ : /(?<=[_.])/);

/** Only of the names that share their last word, since a name is read from its end. */
export function nameParts(names: Iterable<string>): Map<string, NamePart[]> {
  const entries = [...new Set(names)].map((name) => ({
    name,
    words: wordsOf(name),
    telling: new Set<number>(),
  }));
  let groups = [entries];
  for (let back = 1; groups.length > 0; back++) {
    groups = groups.flatMap((alike) => {
      const byWord = new Map<string | undefined, typeof entries>();
      for (const entry of alike) {
        const word = entry.words.at(-back);
        if (!byWord.has(word)) byWord.set(word, []);
        byWord.get(word)?.push(entry);
      }
      if (byWord.size > 1 && back > 1)
        for (const { words, telling } of alike)
          if (back <= words.length) telling.add(words.length - back);
      return [...byWord.values()].filter((group) => group.length > 1);
    });
  }
  const parts = new Map<string, NamePart[]>();
  for (const { name, words, telling } of entries.filter((entry) => entry.telling.size > 0)) {
    const joined: NamePart[] = [];
    words.forEach((text, place) => {
      const role = place === words.length - 1 ? "last" : telling.has(place) ? "telling" : "shared";
      const previous = joined.at(-1);
      if (role === "shared" && previous?.role === role) previous.text += text;
      else joined.push({ text, role });
    });
    parts.set(name, joined);
  }
  return parts;
}
