import pytest

from stillroom.trust.ledger import Ledger, Look, share


def look(test, against="labels"):
    return Look(against=against, risk=0.01, rows=100, test=test)


def test_the_shares_of_all_looks_add_up_to_one_and_never_more():
    shares = [share(number) for number in range(1, 10_001)]

    assert shares[:4] == pytest.approx([0.6, 0.2, 0.2 / 3, 0.1 / 3])
    assert 0.9999 < sum(shares) < 1


def test_a_new_test_is_the_next_look_of_its_own_kind():
    ledger = Ledger((look("a"), look("b", "teacher"), look("c")))

    assert [ledger.number("labels", test) for test in ("a", "c", "b", None)] == [1, 2, 3, 3]
    assert ledger.number("teacher") == 2
    assert ledger.risk("labels", 0.8, "c") == pytest.approx(0.2 * 0.2)
    assert ledger.risk("teacher", 0.9) == pytest.approx(0.1 * 0.2)


def test_ledgers_merge_in_order_and_hold_each_look_once():
    assert Ledger((look("a"), look("b"))).recorded(look("c"), look("a")).looks == (look("a"), look("b"), look("c"))
