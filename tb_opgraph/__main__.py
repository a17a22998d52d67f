from tb_opgraph.cli import run

run()
