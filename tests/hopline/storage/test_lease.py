from tests.support import locks


def test_lease_has_one_holder_at_a_time(monkeypatch):
    locks.check_exclusion("memory://locks/shared", monkeypatch)


def test_expired_lease_is_taken_over(monkeypatch):
    locks.check_takeover("memory://locks/expired", monkeypatch)
