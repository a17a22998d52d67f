"""A snapshot as nested boxes with edges between them: what the Graph view and DOT files draw."""
