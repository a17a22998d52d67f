from tb_opgraph.building import explain_rank, snapshot_of_rank


def build_snapshot(run, name, logged, trace):
    return snapshot_of_rank(explain_rank(run, name, logged, trace))
