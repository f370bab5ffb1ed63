"""A waiting rank spins only while that is cheap. The clock here moves by a set amount at each reading."""

from replicas.transport.spinning import Spinner


class SteppingClock:
    def __init__(self, step):
        self.now, self.step = 0.0, step

    def __call__(self):
        self.now += self.step
        return self.now


def count_looks(spinner, found_at=None):
    looks = []
    spinner.spin(lambda: looks.append(1) or (["message"] if len(looks) == found_at else []))
    return len(looks)


def test_it_looks_until_it_finds_something_or_the_moment_is_over():
    spinner = Spinner(SteppingClock(30e-6))
    assert spinner.spin(lambda: ["message"]) == ["message"]
    assert count_looks(spinner, found_at=3) == 3
    assert count_looks(spinner) == 8


def test_on_a_busy_machine_it_almost_never_spins_and_on_a_quiet_one_it_starts_again():
    clock = SteppingClock(3e-3)
    spinner = Spinner(clock)
    spins = sum(count_looks(spinner) > 0 for _ in range(10_000))
    assert 0 < spins < 20
    clock.now, clock.step = clock.now + 5, 30e-6
    assert all(count_looks(spinner) == 8 for _ in range(100))
