import io
import time

from gclsim.cli import terminal


def test_a_log_gets_each_line_of_progress_once(monkeypatch):
    monkeypatch.setattr(terminal, "_LOG_SECONDS", 0.001)
    monkeypatch.setattr("sys.stderr", log := io.StringIO())

    def linger_after(text):
        while text not in log.getvalue():
            time.sleep(0.001)
        time.sleep(0.05)

    with terminal.progress("reading") as say:
        linger_after("reading")
        say("timing")
        linger_after("timing")
    assert log.getvalue() == "gclsim: reading\ngclsim: timing\n"
