"""What TensorFlow's ops mean. `passes.py` has the order in which they are explained."""
