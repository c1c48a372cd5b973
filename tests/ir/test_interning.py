from cinn_py.ir import interning


class Node:
    pass


def test_a_sweep_keeps_the_living_and_forgets_the_dead(monkeypatch):
    monkeypatch.setattr(interning, "_FEWEST_SWEPT", 2)
    table = interning.Interned()
    kept = table.setdefault("kept", Node())
    table.setdefault("dead", Node())
    table.setdefault("one too many", Node())
    assert "dead" not in table._nodes
    assert table.setdefault("kept", Node()) is kept
    assert (
        table.setdefault("one too many", again := Node()) is again is table.reference("one too many", interning.DEAD)()
    )
