export interface Sort {
  key: string;
  descending: boolean;
}

/** In the URL a sort is its column's key, after a minus to descend. Null is the graph's order. */
export function parseSort(text: string): Sort | null {
  return text ? { key: text.replace(/^-/, ""), descending: text.startsWith("-") } : null;
}

export function formatSort(sort: Sort | null): string {
  return sort ? (sort.descending ? "-" : "") + sort.key : "";
}
