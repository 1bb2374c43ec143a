from types import SimpleNamespace

from stillroom.core import progress


def test_a_slow_start_is_no_basis_for_an_estimate(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.progress("Asking", 1000) as advance:
        for seconds, rows in [(21, 4), (21, 200)]:
            clock.now += seconds
            advance(rows)
    assert capsys.readouterr().err == "Asking: 0%\nAsking: 20%, about 84 s left\n"
