"""The lines that log what is missing, as findings and errors quote them."""

RECORD_LINE = """    for batch in tb_opgraph.record(batches, "logs/loop"): ..."""
CAPTURE_LINES = f"""    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])
{RECORD_LINE}"""
# For a framework whose users mostly write their own loop, and for one that may be under Keras.
RECORD = f'Start the script with "tb-opgraph run", or add one line:\n{RECORD_LINE}'
CAPTURE = f'Start the script with "tb-opgraph run", or add one of these lines:\n{CAPTURE_LINES}'

# For a log that a capture wrote.
OUTSIDE_CAPTURE = (
    "A capture takes its graph from one step, and does not see other threads. Let every step run "
    "the same ops, and run them from the loop's own thread."
)
