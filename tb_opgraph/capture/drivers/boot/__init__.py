"""Holds nothing but `sitecustomize`, as all in this folder would shadow the user's modules."""
