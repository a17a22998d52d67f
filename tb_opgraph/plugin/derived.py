from tb_opgraph.tables.derived import per_snapshot as per_snapshot
