import weakref

from cinn_py.ir import interning


class Node:
    pass


def test_a_sweep_keeps_the_living_and_frees_chains_of_the_dead(monkeypatch):
    monkeypatch.setattr(interning, "_FEWEST_SWEPT", 4)
    table = interning.Interned()
    kept, leaf = table.setdefault("kept", Node()), table.setdefault("leaf", Node())
    table.setdefault(table.setdefault(leaf, Node()), Node())  # now only keys refer to these
    reference = weakref.ref(leaf)
    del leaf
    assert reference() is not None
    table.setdefault("one too many", Node())
    assert reference() is None and table.get("leaf") is None
    assert table.setdefault("kept", Node()) is kept
    assert table.setdefault("one too many", again := Node()) is again is table.get("one too many")
