"""Layers as hypergraphs, their core numbers, and a whole network as a graph."""
