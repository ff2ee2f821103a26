import graphkiln as gk
from support.graph_builder import Graph


def compiled(build, dtype=object, **options):
    """A model of `build(graph, x)`, where `x` is a vector."""
    g = Graph()
    results = build(g, g.placeholder("x", [None], dtype))
    outputs = [result.name for result in (results if isinstance(results, list) else [results])]
    return gk.compile(g.proto, ["x"], outputs, **options)
